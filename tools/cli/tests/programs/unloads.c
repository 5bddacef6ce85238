// Loads a library, initialises CUDA through it on a thread that outlives the unloading, and does so again.
#include <dlfcn.h>

#define UNLINKED
#include "common.h"

static sem_t used, unloaded;

static void *use(void *library) {
    CHECK(((__typeof__(cuInit) *)dlsym(library, "cuInit"))(0));
    REQUIRE(((__typeof__(cuCtxSynchronize) *)dlsym(library, "cuCtxSynchronize"))() != CUDA_SUCCESS);
    sem_post(&used), sem_wait(&unloaded);
    return NULL;
}

int main(int argc, char **argv) {
    REQUIRE(argc == 2 && dlopen("libcuda.so.1", RTLD_NOW));
    for (int i = 0; i < 2; i++) {
        pthread_t thread;
        void *library = dlopen(argv[1], RTLD_NOW);
        REQUIRE(library && pthread_create(&thread, NULL, use, library) == 0);
        sem_wait(&used);
        REQUIRE(dlclose(library) == 0);
        sem_post(&unloaded);
        REQUIRE(pthread_join(thread, NULL) == 0);
    }
    puts("right");
    return 0;
}

// Healthy work by many threads or processes. Each makes one launch.
//
//     crowd threads COUNT [--close]     all at once; --close first closes the shim's descriptors
//     crowd processes COUNT AT_ONCE
//     crowd user UID                    one thread, after a change of user
//     crowd size                        one thread, and then it prints the KiB of shared mappings
#include <sys/wait.h>
#include <unistd.h>

#include "common.h"

static pthread_barrier_t all_there;

static void work(void) {
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    launch(&COPY_KERNEL(source, filled(0)), stream);
    CHECK(cuStreamSynchronize(stream));
}

static void *work_and_stay(void *unused) {
    CHECK(cuCtxSetCurrent(context));
    work();
    pthread_barrier_wait(&all_there);
    return NULL;
}

static void threads(int count) {
    pthread_t all[count];
    pthread_barrier_init(&all_there, NULL, count);
    for (int i = 0; i < count; i++) REQUIRE(!pthread_create(&all[i], NULL, work_and_stay, NULL));
    for (int i = 0; i < count; i++) REQUIRE(!pthread_join(all[i], NULL));
}

// Each stays until all have worked.
static void processes(int count) {
    int worked[2], leave[2], status;
    char byte = 0;
    REQUIRE(!pipe(worked) && !pipe(leave));
    for (int i = 0; i < count; i++) {
        if (fork()) continue;
        close(leave[1]);
        start();
        work();
        exit(write(worked[1], &byte, 1) != 1 || read(leave[0], &byte, 1) != 0);
    }
    for (int i = 0; i < count; i++) REQUIRE(read(worked[0], &byte, 1) == 1);
    for (int i = 0; i < 2; i++) close(worked[i]), close(leave[i]);
    for (int i = 0; i < count; i++) REQUIRE(wait(&status) > 0 && status == 0);
}

static void tell_size(void) {
    char line[512];
    unsigned long from, to, bytes = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        if (strstr(line, "memfd:graphwarden") && sscanf(line, "%lx-%lx", &from, &to) == 2) bytes += to - from;
    printf("%lu\n", bytes >> 10);
}

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "processes")) {
        for (int left = atoi(argv[2]); left > 0; left -= atoi(argv[3])) processes(atoi(argv[3]));
        return 0;
    }
    if (!strcmp(argv[1], "user")) REQUIRE(!setuid(atoi(argv[2])));
    start();
    if (!strcmp(argv[argc - 1], "--close"))
        for (int fd = 3; fd < 600; fd++) close(fd);
    if (!strcmp(argv[1], "threads")) threads(atoi(argv[2]));
    else work();
    if (!strcmp(argv[1], "size")) tell_size();
    return 0;
}

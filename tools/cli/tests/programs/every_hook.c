// A correct program that goes through each kind of hook. It prints how often each piece of work ran.
#include <dlfcn.h>
#include <signal.h>
#include <unistd.h>

#include "../../../../include/graphwarden.h"
#include "common.h"

CUresult cuFuncSetAttribute(CUfunction, int attribute, int value);

static int calls;

static void count(void *unused) { calls++; }

static void *use_thread(void *unused) {
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuLaunchHostFunc(NULL, count, NULL));
    return NULL;
}

int main(void) {
    void *function, *driver = dlopen("libcuda.so.1", RTLD_NOW);
    REQUIRE(driver && dlsym(driver, "cuGraphLaunch"));
    CHECK(cuGetProcAddress_v2("cuGraphLaunch", &function, 12000, 0, NULL));
    start();
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    // Each launch moves the pattern on by one block, so one that is lost shows.
    CUdeviceptr blocks[9] = {source};
    for (int i = 1; i < 9; i++) blocks[i] = filled(0);
    CUgraphExec exec = instantiate(graph_of(&COPY_KERNEL(blocks[7], blocks[8])));
    for (int i = 0; i < 7; i++) launch(&COPY_KERNEL(blocks[i], blocks[i + 1]), stream);
    for (int i = 0; i < 3; i++) CHECK(cuGraphLaunch(exec, stream));
    CHECK(cuLaunchHostFunc(stream, count, NULL));
    CHECK(cuFuncSetAttribute(gw_copy, 8, 1024));
    if (graphwarden_block_allocated) graphwarden_block_allocated((void *)source, BYTES);
    signal(SIGUSR1, SIG_IGN), raise(SIGUSR1);
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, use_thread, NULL) == 0 && pthread_join(thread, NULL) == 0);
    tell(ends_right(blocks[8]));
    CHECK(cuCtxCreate_v2(&context, 0, 0));
    printf("%d host functions\n", calls);
    fflush(stdout);
    while (getchar() != EOF) {}
    return 0;
}

// Ten million launches and ten thousand short-lived threads, for the driver that does nothing.
// It prints its resident KiB after a tenth of them, and after all.
#include "../../../gpu-suite/programs/kernels.h"
#undef PTX
#include "common.h"

enum { PARTS = 10, LAUNCHES = 1000000, THREADS = 1000 };

static CUgraphExec exec;
static void *arguments[8];

static void *work(void *launches) {
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    for (intptr_t i = 1; i <= (intptr_t)launches; i++) {
        CHECK(cuLaunchKernel(gw_copy, 1 + i % 7, 1, 1, 1, 1, 1, 0, stream, arguments, NULL));
        if (i % 50 == 0) CHECK(cuGraphLaunch(exec, stream));
        if (i % 100 == 0) CHECK(cuStreamSynchronize(stream));
    }
    CHECK(cuStreamDestroy_v2(stream));
    return NULL;
}

static void tell_memory(void) {
    char line[256];
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status))
        if (!strncmp(line, "VmRSS:", 6)) printf("%ld\n", atol(line + 6));
    fclose(status);
}

int main(void) {
    CUgraph graph;
    CHECK(cuInit(0));
    CHECK(cuModuleGetFunction(&gw_copy, NULL, KERNEL_NAME));
    for (int i = 0; i < 8; i++) arguments[i] = &source;
    CHECK(cuStreamEndCapture(NULL, &graph));
    exec = instantiate(graph);
    for (int part = 1; part <= PARTS; part++) {
        work((void *)LAUNCHES);
        for (int i = 0; i < THREADS; i++) {
            pthread_t thread;
            REQUIRE(!pthread_create(&thread, NULL, work, (void *)100) && !pthread_join(thread, NULL));
        }
        if (part == 1 || part == PARTS) tell_memory();
    }
    return 0;
}

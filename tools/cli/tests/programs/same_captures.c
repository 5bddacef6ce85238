// Captures a step again and again and updates one executable with it, as llama.cpp does. Now and then
// the step differs in one way. It needs `loader.c`, and prints how many launches and updates the driver got.
//
//     same_captures same|argument|shorter|longer|memset|query|thread|edited|patched|broken|unseen
#include <dlfcn.h>

#include "common.h"

CUresult cuStreamGetCaptureInfo_v2(CUstream, int *status, uint64_t *id, CUgraph *, const CUgraphNode **, size_t *);

enum { ROUNDS = 60, LAUNCHES = 24, MIDDLE = 10 };

static CUstream stream;
static CUdeviceptr words;
static const char *kind;
static bool differs;
static int launches, updates;

#define IS(name) (differs && !strcmp(kind, name))
#define HOP(from, to)                                                                              \
    ((CUDA_KERNEL_NODE_PARAMS){.func = gw_copy, .grid = {1, 1, 1}, .block = {1, 1, 1},             \
        .kernelParams = (void *[]){&(CUdeviceptr){words + 4 * (from)}, &(CUdeviceptr){words + 4 * (to)}, &(unsigned){1}}})

static __typeof__(cuLaunchKernel) *real_launch;
static __typeof__(cuGraphExecUpdate_v2) *real_update;
static __typeof__(cuMemsetD32Async) *real_memset;

static CUresult count_launch(CUfunction f, unsigned a, unsigned b, unsigned c, unsigned d, unsigned e, unsigned g,
                             unsigned shared, CUstream on, void **parameters, void **extra) {
    return launches++, real_launch(f, a, b, c, d, e, g, shared, on, parameters, extra);
}

static CUresult count_update(CUgraphExec exec, CUgraph graph, CUgraphExecUpdateResultInfo *result) {
    return updates++, real_update(exec, graph, result);
}

static void *launch_middle(void *unused) {
    CHECK(cuCtxSetCurrent(context));
    launch(&HOP(MIDDLE, MIDDLE + 1), stream);
    return NULL;
}

static void in_the_middle(void) {
    pthread_t thread;
    CUgraph graph;
    size_t count;
    if (IS("memset")) CHECK(cuMemsetD32Async(words + 4 * MIDDLE, 0, 1, stream));
    if (IS("unseen")) CHECK(real_memset(words + 4 * (WORDS - 1), 0, 1, stream));
    if (IS("query")) {
        CHECK(cuStreamGetCaptureInfo_v2(stream, &(int){0}, NULL, &graph, NULL, &count));
        REQUIRE(count == 1);
    }
    if (IS("broken")) REQUIRE(cuStreamSynchronize(stream) != CUDA_SUCCESS);
    else if (IS("thread")) REQUIRE(!pthread_create(&thread, NULL, launch_middle, NULL) && !pthread_join(thread, NULL));
    else launch(&HOP(IS("argument") ? WORDS - 1 : MIDDLE, MIDDLE + 1), stream);
}

static CUgraph capture(int length) {
    CUgraph graph;
    size_t nodes;
    CHECK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    for (int n = 0; n < length && !(IS("broken") && n > MIDDLE); n++) {
        if (n == MIDDLE) in_the_middle();
        else launch(&HOP(n, n + 1), stream);
    }
    REQUIRE((cuStreamEndCapture(stream, &graph) != CUDA_SUCCESS) == IS("broken"));
    if (IS("broken")) return NULL;
    CHECK(cuGraphGetNodes(graph, NULL, &nodes));
    REQUIRE(nodes == length + IS("memset") + IS("unseen"));
    return graph;
}

static CUgraphNode first_node(CUgraph graph) {
    CUgraphNode node;
    CHECK(cuGraphGetNodes(graph, &node, &(size_t){1}));
    return node;
}

int main(int argc, char **argv) {
    REQUIRE(argc == 2);
    start();
    void *(*redirect)(const char *, void *) = dlsym(RTLD_DEFAULT, "loader_redirect");
    real_launch = redirect("cuLaunchKernel", count_launch), real_update = redirect("cuGraphExecUpdate_v2", count_update);
    real_memset = redirect("cuMemsetD32Async", NULL), redirect("cuMemsetD32Async", real_memset);
    kind = argv[1], stream = new_stream(CU_STREAM_NON_BLOCKING), words = filled(0);
    // The first graph lives on, for its node.
    CUgraph first = capture(LAUNCHES), old = NULL;
    CUgraphExec exec = instantiate(first);
    for (unsigned round = 1; round <= ROUNDS; round++) {
        differs = round % 10 == 0;
        int length = LAUNCHES + IS("longer") - IS("shorter");
        CUgraph graph = capture(length);
        if (!graph) continue;
        if (IS("edited")) CHECK(cuGraphKernelNodeSetParams_v2(first_node(graph), &HOP(WORDS - 1, 1)));
        bool has_own_exec = length != LAUNCHES || IS("memset") || IS("unseen");
        CUgraphExec used = has_own_exec ? instantiate(graph) : exec;
        CUgraphExecUpdateResultInfo info = {1, first_node(first), first_node(first)};
        if (!has_own_exec) CHECK(cuGraphExecUpdate_v2(exec, graph, &info));
        REQUIRE(has_own_exec || !(info.result || info.errorNode || info.errorFromNode));
        if (IS("patched")) CHECK(cuGraphExecKernelNodeSetParams_v2(exec, first_node(first), &HOP(WORDS - 1, 1)));
        if (old) CHECK(cuGraphDestroy(old));
        old = graph;

        unsigned got[WORDS];
        CHECK(cuMemsetD32Async(words, 0, WORDS, stream));
        CHECK(cuMemsetD32Async(words, round, 1, stream));
        CHECK(cuGraphLaunch(used, stream));
        CHECK(cuStreamSynchronize(stream));
        CHECK(cuMemcpyDtoH_v2(got, words, BYTES));
        bool is_cut = IS("argument") || IS("memset") || IS("edited") || IS("patched");
        REQUIRE(got[length] == (is_cut ? 0 : round) && got[length + 1] == 0);
    }
    printf("%d %d\n", launches, updates);
}

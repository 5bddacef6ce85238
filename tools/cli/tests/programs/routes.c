// One racy program that takes its driver functions by a chosen route, and prints how many of its
// rounds gave wrong data.
//
//     routes linked|handle|unversioned|global|resolver|resolver_v2 CUDA_VERSION legacy|per-thread
//
// The route `linked` needs -DLINKED and the driver on the linker's command line.
#define UNLINKED
#include <dlfcn.h>

#include "common.h"

enum { ROUNDS = 4 };

// The name that the resolver takes, the exported symbol as of CUDA 12.0, and its twin's suffix.
#define FUNCTIONS(X)                                                                               \
    X(cuInit, cuInit, )                                                                            \
    X(cuDevicePrimaryCtxRetain, cuDevicePrimaryCtxRetain, )                                        \
    X(cuCtxSetCurrent, cuCtxSetCurrent, )                                                          \
    X(cuCtxSynchronize, cuCtxSynchronize, )                                                        \
    X(cuModuleLoadData, cuModuleLoadData, )                                                        \
    X(cuModuleGetFunction, cuModuleGetFunction, )                                                  \
    X(cuMemAlloc, cuMemAlloc_v2, )                                                                 \
    X(cuMemsetD32, cuMemsetD32_v2, _ptds)                                                          \
    X(cuMemAllocAsync, cuMemAllocAsync, _ptsz)                                                     \
    X(cuMemFreeAsync, cuMemFreeAsync, _ptsz)                                                       \
    X(cuMemcpyDtoHAsync, cuMemcpyDtoHAsync_v2, _ptsz)                                              \
    X(cuStreamCreate, cuStreamCreate, )                                                            \
    X(cuStreamSynchronize, cuStreamSynchronize, _ptsz)                                             \
    X(cuLaunchKernel, cuLaunchKernel, _ptsz)                                                       \
    X(cuLaunchHostFunc, cuLaunchHostFunc, _ptsz)                                                   \
    X(cuStreamBeginCapture, cuStreamBeginCapture_v2, _ptsz)                                        \
    X(cuStreamEndCapture, cuStreamEndCapture, _ptsz)                                               \
    X(cuGraphGetNodes, cuGraphGetNodes, )                                                          \
    X(cuGraphInstantiate, cuGraphInstantiate_v2, )                                                 \
    X(cuGraphExecUpdate, cuGraphExecUpdate_v2, )                                                   \
    X(cuGraphExecKernelNodeSetParams, cuGraphExecKernelNodeSetParams_v2, )                         \
    X(cuGraphLaunch, cuGraphLaunch, _ptsz)

#define DECLARE_TWIN(name, symbol, twin) extern __typeof__(symbol) symbol##twin;
FUNCTIONS(DECLARE_TWIN)

#define FIELD(name, symbol, twin) __typeof__(symbol) *name;
static struct {
    FUNCTIONS(FIELD)
} api;

// Calls a field with the signature of another ABI of the same name.
#define AS(symbol, name) ((__typeof__(symbol) *)(void *)api.name)

static const char *route;
static int version;
static bool per_thread;

#ifdef LINKED
#define FIND(name, symbol, twin) api.name = per_thread ? symbol##twin : symbol;
#else
#define FIND(name, symbol, twin) api.name = find(#name, per_thread ? #symbol #twin : #symbol);

static void *find(const char *name, const char *symbol) {
    bool global = !strcmp(route, "global");
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | (global ? RTLD_GLOBAL : RTLD_LOCAL));
    void *found = NULL;
    uint64_t flags = per_thread ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM
                                : CU_GET_PROC_ADDRESS_LEGACY_STREAM;
    // Another library of the process may open the driver under its other name.
    if (!strcmp(route, "unversioned")) driver = dlopen("libcuda.so", RTLD_NOW);
    REQUIRE(driver);
    // As cudart does, each resolver is first asked for itself.
    if (!strcmp(route, "resolver")) {
        __typeof__(cuGetProcAddress) *resolve = dlsym(driver, "cuGetProcAddress");
        CHECK(resolve("cuGetProcAddress", (void **)&resolve, 11030, 0));
        CHECK(resolve(name, &found, version, flags));
    } else if (!strcmp(route, "resolver_v2")) {
        __typeof__(cuGetProcAddress_v2) *resolve = dlsym(driver, "cuGetProcAddress_v2");
        CHECK(resolve("cuGetProcAddress", (void **)&resolve, 12000, 0, NULL));
        CHECK(resolve(name, &found, version, flags, NULL));
    } else {
        found = dlsym(global ? RTLD_DEFAULT : driver, symbol);
    }
    REQUIRE(found);
    return found;
}
#endif

static CUcontext context;
static CUfunction copy, spin;
static CUstream allocating, capturing;
static CUdeviceptr source;
static sem_t go;

static void await_go(void *semaphore) {
    while (sem_wait(semaphore) != 0) {}
}

static void await_context(void) {
    CHECK(version >= 13000 ? AS(cuCtxSynchronize_v2, cuCtxSynchronize)(context)
                           : api.cuCtxSynchronize());
}

static CUgraph capture(const CUDA_KERNEL_NODE_PARAMS *kernel) {
    CUgraph graph;
    CHECK(api.cuStreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(api.cuLaunchKernel(copy, 1, 1, 1, WORDS, 1, 1, 0, capturing, kernel->kernelParams, NULL));
    CHECK(api.cuStreamEndCapture(capturing, &graph));
    return graph;
}

// An executable that fills the block: new in the first round, then updated whole or by node.
static CUgraphExec filler(int round, CUdeviceptr block) {
    static CUgraphExec exec;
    static CUgraphNode node;
    void *params[] = {&source, &block, &(unsigned){WORDS}};
    CUDA_KERNEL_NODE_PARAMS kernel = {copy, {1, 1, 1}, {WORDS, 1, 1}, 0, params};
    if (round == 0) {
        CUgraph graph = capture(&kernel);
        CHECK(api.cuGraphGetNodes(graph, &node, &(size_t){1}));
        CHECK(api.cuGraphInstantiate(&exec, graph, NULL, NULL, 0));
    } else if (round % 2 == 0) {
        CHECK(api.cuGraphExecKernelNodeSetParams(exec, node, &kernel));
    } else if (version >= 12000) {
        CHECK(api.cuGraphExecUpdate(exec, capture(&kernel), &(CUgraphExecUpdateResultInfo){0}));
    } else {
        CHECK(AS(cuGraphExecUpdate, cuGraphExecUpdate)(exec, capture(&kernel), &(CUgraphNode){0},
                                                       &(int){0}));
    }
    return exec;
}

static bool goes_wrong(int round) {
    static CUdeviceptr previous;
    CUdeviceptr block;
    unsigned word;
    CHECK(version >= 13010 ? AS(cuLaunchHostFunc_v2, cuLaunchHostFunc)(allocating, await_go, &go, 0)
                           : api.cuLaunchHostFunc(allocating, await_go, &go));
    CHECK(api.cuLaunchKernel(spin, 1, 1, 1, 1, 1, 1, 0, allocating, (void *[]){&(uint64_t){1000}},
                             NULL));
    // A new size gives a new address, which only the update tells of.
    CHECK(api.cuMemAllocAsync(&block, (round + 1) << 16, allocating));
    REQUIRE(block != previous);
    previous = block;
    CHECK(api.cuGraphLaunch(filler(round, block), NULL));
    sem_post(&go);
    // Only this wait orders the free after the graph.
    await_context();
    CHECK(api.cuMemcpyDtoHAsync(&word, block, sizeof word, allocating));
    CHECK(api.cuMemFreeAsync(block, allocating));
    CHECK(api.cuStreamSynchronize(allocating));
    return word != PATTERN;
}

int main(int argc, char **argv) {
    REQUIRE(argc == 4 && sem_init(&go, 0, 0) == 0);
    route = argv[1];
    version = atoi(argv[2]);
    per_thread = !strcmp(argv[3], "per-thread");
    FUNCTIONS(FIND)

    CUmodule module;
    CHECK(api.cuInit(0));
    CHECK(api.cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(api.cuCtxSetCurrent(context));
    CHECK(api.cuModuleLoadData(&module, PTX));
    CHECK(api.cuModuleGetFunction(&copy, module, "gw_copy"));
    CHECK(api.cuModuleGetFunction(&spin, module, "gw_spin"));
    CHECK(api.cuMemAlloc(&source, BYTES));
    CHECK(api.cuMemsetD32(source, PATTERN, WORDS));
    await_context();
    // Taking a per-thread null stream for the legacy one would hide its race with a blocking one.
    CHECK(api.cuStreamCreate(&allocating, per_thread ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING));
    CHECK(api.cuStreamCreate(&capturing, CU_STREAM_NON_BLOCKING));

    int wrong = 0;
    for (int round = 0; round < ROUNDS; round++) wrong += goes_wrong(round);
    printf("%d wrong\n", wrong);
    return 0;
}

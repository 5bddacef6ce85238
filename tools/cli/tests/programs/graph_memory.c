// Memory that outlives the graph that allocates it. See twins.h.
#include "nodes.h"
#include "twins.h"

enum { ROUNDS = 5 };

static CUdeviceptr block;

static CUgraphExec allocator(unsigned flags) {
    CUgraph graph = new_graph();
    CUgraphExec exec;
    CUgraphNode allocation = add_allocation(graph, NULL, &block);
    add_fill(graph, allocation, block, PATTERN);
    CHECK(cuGraphInstantiateWithFlags(&exec, graph, flags));
    return exec;
}

// One graph allocates and fills a block, on `a`. Another reads it, on `b`. A third frees it on `a`.
static void three_graphs(void) {
    CUgraphExec allocate = allocator(0);
    CUgraph uses = new_graph(), frees = new_graph();
    add_copy(uses, NULL, block, result);
    add_free(frees, NULL, block);
    CUgraphExec use = instantiate(uses), give_back = instantiate(frees);
    int right = 0;
    for (int round = 0; round < ROUNDS; round++) {
        CHECK(cuMemsetD32Async(result, 0, WORDS, b));
        CHECK(cuStreamSynchronize(b));
        hold(a);
        CHECK(cuGraphLaunch(allocate, a));
        order_unless_faulty(a, b);
        CHECK(cuGraphLaunch(use, b));
        order_unless_faulty(b, a);
        CHECK(cuGraphLaunch(give_back, a));
        right += ends_right(result);
    }
    tell(right == ROUNDS);
}

static void relaunch(void) {
    CUgraphExec exec = allocator(0);
    for (int round = 0; round < ROUNDS; round++) {
        REQUIRE((cuGraphLaunch(exec, a) != CUDA_SUCCESS) == (faulty && round > 0));
        if (!faulty) CHECK(cuMemFreeAsync(block, a));
    }
    CHECK(cuCtxSynchronize());
}

static void abandoned(void) {
    for (int round = 0; round < ROUNDS; round++) {
        CUgraphExec exec = allocator(0);
        run_to_end(exec);
        CHECK(cuGraphExecDestroy(exec));
        if (!faulty) CHECK(cuMemFree_v2(block));
    }
}

// In these two, the faulty twin only keeps its last result until it exits.
static void auto_free(void) {
    CUgraphExec exec = allocator(CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
    for (int round = 0; round < ROUNDS; round++) run_to_end(exec);
    if (!faulty) CHECK(cuMemFree_v2(block));
}

static void single_result(void) {
    CUgraphExec exec = allocator(0);
    run_to_end(exec);
    CHECK(cuGraphExecDestroy(exec));
    if (!faulty) CHECK(cuMemFree_v2(block));
}

MAIN(CASE(three_graphs), CASE(relaunch), CASE(abandoned), CASE(auto_free), CASE(single_result))

// The waits that the shim puts into a graph, through all that can happen to a launch. Only the
// faulty twins make sense. See twins.h.
#include <unistd.h>

#include "nodes.h"
#include "twins.h"

static CUgraph graph;
static CUgraphNode allocation;
static CUdeviceptr block;

// A branch that waits until `result` has been filled, and then names the block.
static void add_late_use(CUgraphNode after) {
    CUmodule module;
    CUfunction gw_await;
    CHECK(cuModuleLoadData(&module, ".version 8.0\n"
                                    ".entry gw_await(.param .u64 flag, .param .u32 n) { ret; }\n"));
    CHECK(cuModuleGetFunction(&gw_await, module, "gw_await"));
    void *params[] = {&(CUdeviceptr){result + 64}, &(unsigned){PATTERN}};
    CUDA_KERNEL_NODE_PARAMS waiter = {gw_await, {1, 1, 1}, {1, 1, 1}, 0, params};
    CUDA_KERNEL_NODE_PARAMS idle = COPY_KERNEL(block, source);
    idle.kernelParams[2] = &(unsigned){0};
    add_kernel(graph, add_kernel(graph, after, &waiter), &idle);
}

// The flag is set after the free, as a part of a larger copy, so the shim does not take it for one.
static void build_stalling(void) {
    graph = new_graph();
    allocation = add_allocation(graph, NULL, &block);
    add_copy(graph, add_free(graph, allocation, block), source, result);
    add_late_use(allocation);
}

// The shim takes such an event to follow the whole graph.
static CUevent add_early_event(void) {
    CUgraphNode node;
    CUevent event = new_event();
    CHECK(cuGraphAddEventRecordNode(&node, graph, NULL, 0, event));
    return event;
}

static void stalls(void) {
    build_stalling();
    CUgraphExec exec = instantiate(graph);
    for (int round = 0; round < 3; round++) {
        CHECK(cuMemsetD32Async(result, 0, WORDS, a));
        run_to_end(exec);
    }
    tell(ends_right(result));
}

static void stalls_after_its_event(void) {
    build_stalling();
    CUevent event = add_early_event();
    CHECK(cuGraphLaunch(instantiate(graph), a));
    CHECK(cuEventSynchronize(event));
    tell(ends_right(result));
}

static void stalls_in_a_reset(void) {
    build_stalling();
    CHECK(cuGraphLaunch(instantiate(graph), a));
    tell(cuDevicePrimaryCtxReset_v2(0) == CUDA_SUCCESS);
}

// The allocation's signal has come, and the launch has yet to read it.
static void destroyed_after_its_event(void) {
    graph = new_graph();
    allocation = add_allocation(graph, NULL, &block);
    add_late_use(NULL);
    CUevent event = new_event();
    CUgraphNode node, late = add_spin(graph, add_spin(graph, allocation));
    CHECK(cuGraphAddEventRecordNode(&node, graph, &late, 1, event));
    CUgraphExec exec = instantiate(graph);
    CHECK(cuGraphLaunch(exec, a));
    CHECK(cuGraphExecDestroy(exec));
    CHECK(cuGraphDestroy(graph));
    CHECK(cuEventSynchronize(event));
    usleep(50000);
    launch(&COPY_KERNEL(source, result), b);
    tell(ends_right(result));
    CHECK(cuMemFreeAsync(block, a));
}

// The program adds the missing edge for its next executable while the first is still running.
static void mended_in_flight(void) {
    graph = new_graph();
    allocation = add_allocation(graph, add_spin(graph, NULL), &block);
    CUgraphNode early = add_copy(graph, NULL, source, block);
    CUgraphNode late = add_copy(graph, early, block, result);
    add_edge(graph, allocation, late);
    add_free(graph, late, block);
    CUgraphExec exec = instantiate(graph);
    CHECK(cuGraphLaunch(exec, a));
    add_edge(graph, allocation, early);
    CHECK(cuGraphExecDestroy(exec));
    instantiate(graph);
    tell(ends_right(result));
}

MAIN(CASE(stalls), CASE(stalls_after_its_event), CASE(stalls_in_a_reset),
     CASE(destroyed_after_its_event), CASE(mended_in_flight))

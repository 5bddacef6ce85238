// Later calls on a graph with memory nodes, which cannot lose an inserted edge. Each has to give
// what it gives bare. Only the faulty twins make sense. See twins.h.
#include "nodes.h"
#include "twins.h"

typedef struct {
    CUgraph graph;
    CUgraphNode allocation, writer, reader, free, bystander;
    CUdeviceptr block;
} Built;

// Copies `source` to `result` through a late allocation. The bystander has no edges, and with
// `names_block` gets some from the shim, though it copies no word.
static Built build(bool names_block) {
    Built built = {new_graph()};
    built.allocation = add_allocation(built.graph, add_spin(built.graph, NULL), &built.block);
    built.writer = add_copy(built.graph, built.allocation, source, built.block);
    built.reader = add_copy(built.graph, built.writer, built.block, result);
    built.free = add_free(built.graph, built.reader, built.block);
    CUDA_KERNEL_NODE_PARAMS idle = COPY_KERNEL(names_block ? built.block : source, source);
    idle.kernelParams[2] = &(unsigned){0};
    built.bystander = add_kernel(built.graph, NULL, &idle);
    return built;
}

static void run_and_tell(CUgraphExec exec) {
    CHECK(cuMemsetD32Async(result, 0, WORDS, a));
    run_to_end(exec);
    tell(ends_right(result));
}

static Built repaired(void) {
    Built built = build(true);
    CUgraphExec exec = instantiate(built.graph);
    run_and_tell(exec);
    CHECK(cuGraphExecDestroy(exec));
    return built;
}

static void require_list(CUresult (*list)(void *, CUgraphNode *, size_t *), void *of, size_t count,
                         CUgraphNode member) {
    CUgraphNode nodes[8];
    size_t found;
    CHECK(list(of, NULL, &found));
    REQUIRE(found == count);
    CHECK(list(of, memset(nodes, 1, sizeof nodes), (found = 8, &found)));
    REQUIRE(found == count && (!count || nodes[0] == member || nodes[count - 1] == member));
}

static void queried(void) {
    Built built = repaired();
    REQUIRE(edge_count(built.graph) == 4);
    require_list((void *)cuGraphGetNodes, built.graph, 6, built.bystander);
    require_list((void *)cuGraphGetRootNodes, built.graph, 2, built.bystander);
    require_list((void *)cuGraphNodeGetDependencies, built.bystander, 0, NULL);
    require_list((void *)cuGraphNodeGetDependencies, built.free, 1, built.reader);
    require_list((void *)cuGraphNodeGetDependentNodes, built.allocation, 1, built.writer);
}

// Each of these runs against the order that the shim has added.
static void put_after_free(void) {
    Built built = repaired();
    add_edge(built.graph, built.free, built.bystander);
    REQUIRE(cuGraphAddDependencies(built.graph, &built.free, &built.bystander, 1) != CUDA_SUCCESS);
    require_list((void *)cuGraphNodeGetDependencies, built.bystander, 1, built.free);
    // Right only if it does come after the reader.
    CHECK(cuGraphKernelNodeSetParams_v2(built.bystander, &COPY_KERNEL(result, source)));
    run_and_tell(instantiate(built.graph));
    tell(ends_right(source));
}

static void put_after_later_work(void) {
    Built built = build(true);
    CUgraphNode later = add_spin(built.graph, built.free);
    CUgraphExec exec = instantiate(built.graph);
    run_and_tell(exec);
    CHECK(cuGraphExecDestroy(exec));
    CHECK(cuGraphKernelNodeSetParams_v2(built.bystander, &COPY_KERNEL(result, source)));
    add_edge(built.graph, later, built.bystander);
    exec = instantiate(built.graph);
    for (int round = 0; round < 3; round++) run_and_tell(exec);
    tell(ends_right(source));
}

static void put_before_allocation(void) {
    Built built = repaired();
    add_edge(built.graph, built.bystander, built.allocation);
    CHECK(cuGraphKernelNodeSetParams_v2(built.bystander, &COPY_KERNEL(source, source)));
    REQUIRE(edge_count(built.graph) == 5);
    run_and_tell(instantiate(built.graph));
}

// The executable's own nodes still name its nodes afterwards, and the other graph may go.
static void update_and_go_on(bool first_names_block, Built second) {
    Built first = build(first_names_block);
    CUgraphExec exec = instantiate(first.graph);
    CHECK(cuGraphNodeSetEnabled(exec, first.reader, 0));
    run_and_tell(exec);
    update(exec, second.graph);
    CHECK(cuGraphDestroy(second.graph));
    run_and_tell(exec);
    CHECK(cuGraphNodeSetEnabled(exec, first.reader, 1));
    // The update has let the first graph go, and the driver may reuse the executable's handle.
    CUgraphExec again = instantiate(first.graph);
    REQUIRE(again != exec);
    run_and_tell(exec);
    CHECK(cuGraphExecDestroy(exec));
    run_and_tell(again);
    CHECK(cuGraphExecDestroy(again));
}

static void updates_another(void) { update_and_go_on(false, repaired()); }

static void updated_by_a_healthy_graph(void) { update_and_go_on(true, build(false)); }

// The free node's dependencies are then the reader, the shim's bystander and the writer.
static void updated_after_a_later_edge(void) {
    Built first = repaired(), second = build(true);
    add_edge(first.graph, first.writer, first.free);
    add_edge(second.graph, second.writer, second.free);
    CUgraphExec exec = instantiate(first.graph);
    update(exec, second.graph);
    run_and_tell(exec);
}

// An update pairs the nodes that nothing depends on by age, and the shim's are older than this one.
static void updated_after_a_later_node(void) {
    Built first = repaired(), second = build(true);
    add_spin(first.graph, NULL);
    add_spin(second.graph, NULL);
    CUgraphExec exec = instantiate(first.graph);
    update(exec, second.graph);
    run_and_tell(exec);
}

// The graph cannot be instantiated in the update's place, and its needs have changed.
static void updated_by_its_own_graph(void) {
    Built built = repaired();
    add_edge(built.graph, built.writer, built.free);
    CUgraphNode spare = add_copy(built.graph, NULL, source, source);
    CUgraphExec exec = instantiate(built.graph), second;
    CUDA_KERNEL_NODE_PARAMS idle = COPY_KERNEL(built.block, source);
    idle.kernelParams[2] = &(unsigned){0};
    CHECK(cuGraphKernelNodeSetParams_v2(spare, &idle));
    REQUIRE(cuGraphInstantiateWithFlags(&second, built.graph, 0) != CUDA_SUCCESS);
    update(exec, built.graph);
    run_and_tell(exec);
}

static void updated_with_no_context(void) {
    Built first = build(true), second = build(true);
    CUgraphExec exec = instantiate(first.graph);
    CHECK(cuCtxSetCurrent(NULL));
    update(exec, second.graph);
    CHECK(cuCtxSetCurrent(context));
    run_and_tell(exec);
}

// A graph of the same shape with no memory nodes can be cloned, and so must get nothing.
static void refused_other_nodes(void) {
    CUgraphExec exec = instantiate(build(true).graph);
    CUgraph plain = new_graph(), clone;
    CUgraphNode last = NULL;
    for (int i = 0; i < 5; i++) last = add_spin(plain, last);
    add_spin(plain, NULL);
    REQUIRE(cuGraphExecUpdate_v2(exec, plain, &(CUgraphExecUpdateResultInfo){0}) != CUDA_SUCCESS);
    size_t count;
    CHECK(cuGraphClone(&clone, plain));
    CHECK(cuGraphGetNodes(clone, NULL, &count));
    tell(count == 6);
}

static void need_comes_and_goes(void) {
    Built built = repaired();
    for (int round = 0; round < 100; round++) {
        CUDA_KERNEL_NODE_PARAMS idle = COPY_KERNEL(round % 2 ? built.block : source, source);
        idle.kernelParams[2] = &(unsigned){0};
        CHECK(cuGraphKernelNodeSetParams_v2(built.bystander, &idle));
        CHECK(cuGraphExecDestroy(instantiate(built.graph)));
    }
    run_and_tell(instantiate(built.graph));
}

MAIN(CASE(updated_with_no_context), CASE(refused_other_nodes), CASE(need_comes_and_goes),
     CASE(updated_after_a_later_edge), CASE(updated_after_a_later_node),
     CASE(updated_by_its_own_graph),
     CASE(queried), CASE(put_after_free), CASE(put_after_later_work),
     CASE(put_before_allocation), CASE(updates_another),
     CASE(updated_by_a_healthy_graph))

// Programs at the edges of what the analysis can tell apart. See twins.h.
#include "nodes.h"
#include "twins.h"

// Correct: both lives of one address are laid out first, and the work is hung between them.
static void lives_before_uses(void) {
    CUgraph graph = new_graph();
    CUdeviceptr first, second;
    CUgraphNode born = add_allocation(graph, NULL, &first), freed = add_free(graph, born, first);
    CUgraphNode reborn = add_allocation(graph, freed, &second);
    REQUIRE(first == second);
    add_free(graph, add_fill(graph, reborn, second, 0), second);
    add_edge(graph, add_fill(graph, born, first, 0), freed);
    run_to_end(instantiate(graph));
}

static CUgraph capture(const CUDA_KERNEL_NODE_PARAMS *kernel) {
    CUgraph graph;
    CHECK(cuStreamBeginCapture_v2(a, CU_STREAM_CAPTURE_MODE_GLOBAL));
    launch(kernel, a);
    CHECK(cuStreamEndCapture(a, &graph));
    return graph;
}

// Faulty: a base inside a struct, freed between capture and instantiation.
static void struct_before_instantiation(void) {
    CUdeviceptr block = filled(0);
    void *params[] = {(uint64_t[]){0, block, 0}};
    CUgraph graph = capture(&(CUDA_KERNEL_NODE_PARAMS){takes_struct, {1, 1, 1}, {1, 1, 1}, 0, params});
    CHECK(cuMemFree_v2(block));
    run_to_end(instantiate(graph));
}

// Faulty: the second launch allocates again, and a use on `b` does not wait for it.
static void auto_free_race(void) {
    CUgraph graph = new_graph();
    CUdeviceptr block;
    CUgraphExec exec;
    add_allocation(graph, NULL, &block);
    CHECK(cuGraphInstantiateWithFlags(&exec, graph, CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH));
    run_to_end(exec);
    hold(a);
    CHECK(cuGraphLaunch(exec, a));
    order_unless_faulty(a, b);
    launch(&COPY_KERNEL(source, block), b);
    tell(ends_right(block));
}

// Faulty: the race is in the second executable of one structure. For `export`.
static void second_of_a_kind(void) {
    run_to_end(instantiate(graph_of(&COPY_KERNEL(source, result))));
    tell(ends_right(begin_race()));
}

// Faulty: one graph uses another's memory after a third has freed it.
static void used_after_graph_free(void) {
    CUgraph one = new_graph(), three = new_graph();
    CUdeviceptr block;
    add_allocation(one, NULL, &block);
    add_free(three, NULL, block);
    CUgraph two = graph_of(&COPY_KERNEL(block, result));
    run_to_end(instantiate(one));
    run_to_end(instantiate(three));
    run_to_end(instantiate(two));
}

MAIN(CASE(lives_before_uses), CASE(struct_before_instantiation), CASE(auto_free_race),
     CASE(second_of_a_kind), CASE(used_after_graph_free))

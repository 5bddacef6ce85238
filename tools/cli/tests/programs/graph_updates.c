// Executables that change after instantiation. See twins.h.
#include "nodes.h"
#include "twins.h"

// Two branches that fill `result`, and a node that joins them. The driver pairs nodes by the
// join's dependencies, so the order of addition makes no difference to an update.
static CUgraph branches(bool reversed, unsigned value) {
    CUgraph graph = new_graph();
    CUgraphNode left = NULL, right = NULL;
    if (reversed) right = add_spin(graph, NULL);
    if (!reversed) left = add_fill(graph, NULL, result, value);
    if (!reversed) right = add_spin(graph, NULL);
    right = add_fill(graph, right, faulty ? result : filled(0), value);
    if (reversed) left = add_fill(graph, NULL, result, value);
    add_edge(graph, right, add_spin(graph, left));
    return graph;
}

static void added_in_another_order(void) {
    CUgraphExec exec = instantiate(branches(false, 0));
    run_to_end(exec);
    CUgraph next = branches(true, PATTERN);
    update(exec, next);
    REQUIRE(edge_count(next) == 3);
    run_to_end(exec);
    tell(ends_right(result));
}

static void child_replaced(void) {
    CUgraph graph = new_graph(), next = branches(true, PATTERN);
    CUgraphNode child = add_child(graph, add_spin(graph, NULL), branches(false, 0));
    CUgraphExec exec = instantiate(graph);
    run_to_end(exec);
    CHECK(cuGraphExecChildGraphNodeSetParams(exec, child, next));
    REQUIRE(edge_count(next) == 3);
    run_to_end(exec);
    tell(ends_right(result));
}

static CUgraphNode loose;
static CUdeviceptr block;

// An allocation that is never used, and a kernel with no path to or from its nodes.
static CUgraph beside_allocation(bool uses_it) {
    CUgraph graph = new_graph();
    CUgraphNode allocation = add_allocation(graph, NULL, &block);
    add_free(graph, allocation, block);
    loose = add_copy(graph, NULL, source, uses_it ? block : result);
    return graph;
}

static void need_at_graph_update(void) {
    CUgraphExec exec = instantiate(beside_allocation(false));
    run_to_end(exec);
    update(exec, beside_allocation(faulty));
    run_to_end(exec);
}

static void need_at_node_update(void) {
    CUgraphExec exec = instantiate(beside_allocation(false));
    run_to_end(exec);
    CUdeviceptr to = faulty ? block : filled(0);
    CHECK(cuGraphExecKernelNodeSetParams_v2(exec, loose, &COPY_KERNEL(source, to)));
    run_to_end(exec);
}

// Two fills of `result` in no order, and a kernel on memory that has been freed.
static CUgraphExec with_placeholders(CUgraphNode *fill, CUgraphNode *kernel) {
    CUgraph graph = new_graph();
    CUdeviceptr placeholder = filled(0);
    add_fill(graph, NULL, result, PATTERN);
    *fill = add_fill(graph, NULL, result, PATTERN);
    *kernel = add_copy(graph, NULL, source, placeholder);
    CUgraphExec exec = instantiate(graph);
    CHECK(cuMemFree_v2(placeholder));
    return exec;
}

static void placeholders(void) {
    CUgraphNode fill, kernel;
    CUdeviceptr first = filled(0), second = filled(0);
    CUgraphExec exec = with_placeholders(&fill, &kernel);
    if (!faulty) {
        CHECK(cuGraphExecMemsetNodeSetParams(exec, fill, FILL(first, 0), context));
        CHECK(cuGraphExecKernelNodeSetParams_v2(exec, kernel, &COPY_KERNEL(source, second)));
    }
    run_to_end(exec);
}

static void disabled_nodes(void) {
    CUgraphNode nodes[2];
    CUgraphExec exec = with_placeholders(&nodes[0], &nodes[1]);
    for (int i = 0; i < 2; i++) CHECK(cuGraphNodeSetEnabled(exec, nodes[i], false));
    run_to_end(exec);
    for (int i = 0; i < 2; i++) CHECK(cuGraphNodeSetEnabled(exec, nodes[i], faulty));
    run_to_end(exec);
}

MAIN(CASE(added_in_another_order), CASE(child_replaced), CASE(need_at_graph_update),
     CASE(need_at_node_update), CASE(placeholders), CASE(disabled_nodes))

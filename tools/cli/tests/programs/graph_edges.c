// Edges that are missing inside a graph, and what the program sees of their repair. See twins.h.
#include "nodes.h"
#include "twins.h"

static const CUgraphEdgeData PROGRAMMATIC = {CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, 0,
                                             CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};

static CUgraph graph;
static CUgraphNode allocation, writer, reader;
static CUdeviceptr block;

// Copies `source` to `result` through a late allocation, which the faulty writer does not await.
static void build(void) {
    graph = new_graph();
    allocation = add_allocation(graph, add_spin(graph, NULL), &block);
    writer = add_copy(graph, faulty ? NULL : allocation, source, block);
    reader = add_copy(graph, allocation, block, result);
    add_edge(graph, writer, reader);
    add_free(graph, reader, block);
}

static void finish(void) {
    CUgraphExec exec = instantiate(graph);
    run_to_end(exec);
    tell(ends_right(result));
    CHECK(cuGraphExecDestroy(exec));
}

static void plain(void) {
    build();
    finish();
}

// Beside the writer's missing edge, which could be added, there is a use after the free.
static void cycle(void) {
    build();
    CUdeviceptr other;
    CUgraphNode born = add_allocation(graph, NULL, &other);
    if (faulty)
        add_fill(graph, add_free(graph, born, other), other, 0);
    else
        add_free(graph, add_fill(graph, born, other, 0), other);
    size_t edges = edge_count(graph);
    finish();
    REQUIRE(edge_count(graph) == edges);
}

static void require_one_programmatic_edge(CUgraphNode earlier, CUgraphNode later) {
    enum { ROOM = 32 };
    CUgraphNode from[ROOM], to[ROOM];
    CUgraphEdgeData data[ROOM];
    size_t count = ROOM, found = 0;
    CHECK(cuGraphGetEdges_v2(graph, from, to, data, &count));
    for (size_t i = 0; i < count; i++) {
        bool is_it = from[i] == earlier && to[i] == later;
        REQUIRE(!memcmp(&data[i], is_it ? &PROGRAMMATIC : &(CUgraphEdgeData){0}, sizeof *data));
        found += is_it;
    }
    REQUIRE(found == 1);
}

static void edge_data(void) {
    build();
    CUgraphNode first = add_spin(graph, NULL), second = add_spin(graph, NULL);
    CHECK(cuGraphAddDependencies_v2(graph, &first, &second, &PROGRAMMATIC, 1));
    finish();
    require_one_programmatic_edge(first, second);
}

static void no_memory_nodes(void) {
    graph = new_graph();
    CUgraphNode clear = add_fill(graph, add_spin(graph, NULL), result, 0);
    add_fill(graph, faulty ? NULL : clear, result, PATTERN);
    finish();
    REQUIRE(edge_count(graph) == (faulty ? 1 : 2));
}

// These add the missing edge themselves after one launch, so only their faulty twins make sense.
static void own_copy(void) {
    plain();
    add_edge(graph, allocation, writer);
    REQUIRE(cuGraphAddDependencies(graph, &allocation, &writer, 1) != CUDA_SUCCESS);
    finish();
}

static void own_copy_with_data(void) {
    plain();
    CHECK(cuGraphAddDependencies_v2(graph, &allocation, &writer, NULL, 1));
    REQUIRE(cuGraphAddDependencies_v2(graph, &allocation, &writer, NULL, 1) != CUDA_SUCCESS);
    finish();
}

static void own_copy_in_batch(void) {
    plain();
    CUgraphNode first = add_spin(graph, NULL), second = add_spin(graph, NULL);
    CUgraphNode from[] = {reader, allocation, first}, to[] = {first, writer, second};
    CUgraphEdgeData data[] = {{0}, {0}, PROGRAMMATIC};
    CHECK(cuGraphAddDependencies_v2(graph, from, to, data, 3));
    for (int i = 0; i < 3; i++)
        REQUIRE(cuGraphAddDependencies_v2(graph, &from[i], &to[i], &data[i], 1) != CUDA_SUCCESS);
    require_one_programmatic_edge(first, second);
    finish();
}

static void own_copy_twice_in_batch(void) {
    plain();
    CUgraphNode from[] = {allocation, allocation}, to[] = {writer, writer};
    REQUIRE(cuGraphAddDependencies(graph, from, to, 2) != CUDA_SUCCESS);
    finish();
}

static void body_writes(void) {
    CUgraph body;
    graph = new_graph();
    allocation = add_allocation(graph, add_spin(graph, NULL), &block);
    writer = add_conditional(graph, faulty ? NULL : allocation, &body);
    add_copy(body, NULL, source, block);
    reader = add_copy(graph, allocation, block, result);
    add_edge(graph, writer, reader);
    add_free(graph, reader, block);
    finish();
}

static void body_reads(void) {
    CUgraph body;
    graph = new_graph();
    allocation = add_allocation(graph, NULL, &block);
    writer = add_copy(graph, allocation, source, block);
    reader = add_conditional(graph, writer, &body);
    add_copy(body, add_spin(body, NULL), block, result);
    add_free(graph, faulty ? writer : reader, block);
    finish();
}

MAIN(CASE(plain), CASE(cycle), CASE(edge_data), CASE(no_memory_nodes), CASE(own_copy),
     CASE(own_copy_with_data), CASE(own_copy_in_batch), CASE(own_copy_twice_in_batch),
     CASE(body_writes), CASE(body_reads))

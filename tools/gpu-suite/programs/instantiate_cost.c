// The time that the shim's analysis adds to instantiating a correct graph of 10,000 nodes, beside
// the driver's own.

#include "bench.h"

// A branching graph is LANES independent rows of stages. A stage is a head, BRANCHES chains of
// DEPTH kernels that read the head's buffer, and a tail that joins them.
enum { NODES = 10000, LANES = 4, BRANCHES = 8, DEPTH = 6 };
enum { STAGES = NODES / LANES / (BRANCHES * DEPTH + 2) };
_Static_assert(STAGES * LANES * (BRANCHES * DEPTH + 2) == NODES, "the stages make up the graph");

enum { ALLOCATION_PINNED = 1, LOCATION_DEVICE = 1 };
enum shape { CHAIN, BRANCHING, BRANCHING_WITH_MEMORY_NODES };

// CUDA_KERNEL_NODE_PARAMS_v2.
struct kernel_node {
    Handle function;
    unsigned grid[3], block[3], shared_bytes;
    void **arguments, **extra;
    Handle kernel, context;
};

// CUDA_MEM_ALLOC_NODE_PARAMS.
struct allocation_node {
    int type, handle_types, location_type, location_id;
    char rest_of_pool_properties[72];
    void *access;
    size_t access_count, bytes;
    uint64_t address;
};
_Static_assert(sizeof(struct allocation_node) == 120, "the driver's layout");

static uint64_t weights[2], inputs[LANES], outputs[LANES][BRANCHES];

static Handle add_kernel(Handle graph, const Handle *after, size_t count, uint64_t in,
                         uint64_t out) {
    values[0] = weights[0];
    values[1] = weights[1];
    values[2] = in;
    values[3] = out;
    const struct kernel_node params = {
        .function = kernel, .grid = {1, 1, 1}, .block = {1, 1, 1}, .arguments = arguments};
    Handle node;
    CALL(cuGraphAddKernelNode_v2, (Handle *, Handle, const Handle *, size_t, const void *), &node,
         graph, count ? after : NULL, count, &params);
    return node;
}

// Adds a stage after `last`, which is NULL at the start of a lane, and returns its tail.
static Handle add_stage(Handle graph, Handle last, int lane, int memory_nodes) {
    Handle head, ends[BRANCHES], tail;
    uint64_t input = inputs[lane];
    if (memory_nodes) {
        struct allocation_node params = {.type = ALLOCATION_PINNED,
                                         .location_type = LOCATION_DEVICE,
                                         .location_id = device,
                                         .bytes = BUFFER_BYTES};
        CALL(cuGraphAddMemAllocNode, (Handle *, Handle, const Handle *, size_t, void *), &head,
             graph, last ? &last : NULL, last != NULL, &params);
        input = params.address;
    } else {
        head = add_kernel(graph, &last, last != NULL, outputs[lane][0], input);
    }
    for (int branch = 0; branch < BRANCHES; ++branch) {
        ends[branch] = head;
        for (int i = 0; i < DEPTH; ++i) {
            ends[branch] = add_kernel(graph, &ends[branch], 1, input, outputs[lane][branch]);
        }
    }
    if (!memory_nodes) return add_kernel(graph, ends, BRANCHES, input, outputs[lane][0]);
    CALL(cuGraphAddMemFreeNode, (Handle *, Handle, const Handle *, size_t, uint64_t), &tail, graph,
         ends, BRANCHES, input);
    return tail;
}

static Handle build(enum shape shape) {
    Handle graph, last[LANES] = {NULL};
    CALL(cuGraphCreate, (Handle *, unsigned), &graph, 0);
    if (shape == CHAIN) {
        for (int i = 0; i < NODES; ++i) {
            last[0] = add_kernel(graph, last, i > 0, outputs[0][i % 2], outputs[0][(i + 1) % 2]);
        }
        return graph;
    }
    for (int i = 0; i < STAGES * LANES; ++i) {
        const int lane = i % LANES;
        last[lane] = add_stage(graph, last[lane], lane, shape == BRANCHING_WITH_MEMORY_NODES);
    }
    return graph;
}

// Each call gets a new graph, so that neither the driver nor the shim has seen it before.
static double time_instantiate(const struct comparison *comparison, int changed) {
    const struct route *route = changed ? &hooked : &bare;
    Handle exec, graph = build(*(enum shape *)comparison->subject);
    const int64_t start = now_ns();
    check(route->instantiate(&exec, graph, 0), "cuGraphInstantiateWithFlags");
    const int64_t end = now_ns();
    check(route->destroy_exec(exec), "cuGraphExecDestroy");
    CALL(cuGraphDestroy, (Handle), graph);
    return (double)(end - start);
}

static void compare_shape(const char *name, enum shape shape) {
    compare((struct comparison){name, "instantiations", time_instantiate, 1, &shape});
}

int main(void) {
    set_up();
    for (int i = 0; i < 2; ++i) weights[i] = plain_buffer();
    for (int lane = 0; lane < LANES; ++lane) {
        inputs[lane] = plain_buffer();
        for (int branch = 0; branch < BRANCHES; ++branch) outputs[lane][branch] = plain_buffer();
    }
    compare_shape("chain", CHAIN);
    compare_shape("branching", BRANCHING);
    compare_shape("branching, 200 allocation and 200 free nodes", BRANCHING_WITH_MEMORY_NODES);
    return 0;
}

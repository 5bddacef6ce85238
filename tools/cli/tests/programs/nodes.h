// Building graphs node by node. `after` is a node's one dependency, or NULL for none.
#pragma once

#include "common.h"

#define AFTER(node) ((node) ? &(node) : NULL), ((node) != NULL)
#define ON_DEVICE(n) {CU_MEM_ALLOCATION_TYPE_PINNED, 0, CU_MEM_LOCATION_TYPE_DEVICE, n}

static inline CUgraphNode add_kernel(CUgraph graph, CUgraphNode after,
                                     const CUDA_KERNEL_NODE_PARAMS *kernel) {
    CUgraphNode node;
    CHECK(cuGraphAddKernelNode_v2(&node, graph, AFTER(after), kernel));
    return node;
}

static inline CUgraphNode add_copy(CUgraph graph, CUgraphNode after, CUdeviceptr from,
                                   CUdeviceptr to) {
    return add_kernel(graph, after, &COPY_KERNEL(from, to));
}

// Whatever does not depend on it overtakes whatever does.
static inline CUgraphNode add_spin(CUgraph graph, CUgraphNode after) {
    void *params[] = {&(uint64_t){100000}};
    return add_kernel(graph, after,
                      &(CUDA_KERNEL_NODE_PARAMS){gw_spin, {1, 1, 1}, {1, 1, 1}, 0, params});
}

#define FILL(to, value) (&(CUDA_MEMSET_NODE_PARAMS){to, 0, value, 4, WORDS, 1})

static inline CUgraphNode add_fill(CUgraph graph, CUgraphNode after, CUdeviceptr to,
                                   unsigned value) {
    CUgraphNode node;
    CHECK(cuGraphAddMemsetNode(&node, graph, AFTER(after), FILL(to, value), context));
    return node;
}

static inline CUgraphNode add_allocation(CUgraph graph, CUgraphNode after, CUdeviceptr *block) {
    CUgraphNode node;
    CUDA_MEM_ALLOC_NODE_PARAMS params = {ON_DEVICE(0), .bytesize = BYTES};
    CHECK(cuGraphAddMemAllocNode(&node, graph, AFTER(after), &params));
    *block = params.dptr;
    return node;
}

static inline CUgraphNode add_free(CUgraph graph, CUgraphNode after, CUdeviceptr block) {
    CUgraphNode node;
    CHECK(cuGraphAddMemFreeNode(&node, graph, AFTER(after), block));
    return node;
}

static inline CUgraphNode add_child(CUgraph graph, CUgraphNode after, CUgraph child) {
    CUgraphNode node;
    CHECK(cuGraphAddChildGraphNode(&node, graph, AFTER(after), child));
    return node;
}

// An `if` whose body runs.
static inline CUgraphNode add_conditional(CUgraph graph, CUgraphNode after, CUgraph *body) {
    CUgraphNode node;
    uint64_t handle;
    CHECK(cuGraphConditionalHandleCreate(&handle, graph, context, 1, CU_GRAPH_COND_ASSIGN_DEFAULT));
    CUgraphNodeParams params = {CU_GRAPH_NODE_TYPE_CONDITIONAL,
                                .conditional = {handle, CU_GRAPH_COND_TYPE_IF, 1, NULL, context}};
    CHECK(cuGraphAddNode(&node, graph, AFTER(after), &params));
    *body = params.conditional.bodies[0];
    return node;
}

static inline void add_edge(CUgraph graph, CUgraphNode from, CUgraphNode to) {
    CHECK(cuGraphAddDependencies(graph, &from, &to, 1));
}

static inline size_t edge_count(CUgraph graph) {
    size_t count;
    CHECK(cuGraphGetEdges_v2(graph, NULL, NULL, NULL, &count));
    return count;
}

static inline void update(CUgraphExec exec, CUgraph graph) {
    CHECK(cuGraphExecUpdate_v2(exec, graph, &(CUgraphExecUpdateResultInfo){0}));
}

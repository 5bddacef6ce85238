// Graphs that name memory which is freed. Every twin frees it, and only the faulty one launches
// a graph that still names it. See twins.h.
#include "nodes.h"
#include "twins.h"

static CUgraphExec reader_of(CUdeviceptr block) {
    CUgraphExec exec = instantiate(graph_of(&COPY_KERNEL(block, result)));
    run_to_end(exec);
    return exec;
}

static void managed(void) {
    CUdeviceptr block;
    CHECK(cuMemAllocManaged(&block, BYTES, CU_MEM_ATTACH_GLOBAL));
    CUgraphExec exec = reader_of(block);
    CHECK(cuMemFree_v2(block));
    if (faulty) run_to_end(exec);
}

static void registered(void) {
    void *page = aligned_alloc(4096, 4096);
    CHECK(cuMemHostRegister_v2(page, 4096, 0));
    CUgraphExec exec = reader_of((uintptr_t)page);
    CHECK(cuMemHostUnregister(page));
    if (faulty) run_to_end(exec);
}

// The tests find the four calls below by their comments.
static CUdeviceptr make_buffer(void) {
    CUdeviceptr block;
    CHECK(cuMemAlloc_v2(&block, BYTES)); // allocated
    return block;
}

static CUgraph capture_step(CUdeviceptr block) {
    CUgraph graph;
    CHECK(cuStreamBeginCapture_v2(a, CU_STREAM_CAPTURE_MODE_GLOBAL));
    launch(&COPY_KERNEL(block, result), a);
    CHECK(cuStreamEndCapture(a, &graph)); // captured
    return graph;
}

static void drop_buffer(CUdeviceptr block) {
    CHECK(cuMemFree_v2(block)); // freed
}

static void replay_step(CUgraphExec exec) {
    CHECK(cuGraphLaunch(exec, a)); // launched
    CHECK(cuStreamSynchronize(a));
}

static void before_instantiation(void) {
    CUdeviceptr block = make_buffer();
    CUgraph graph = capture_step(block);
    if (faulty) drop_buffer(block);
    replay_step(instantiate(graph));
    if (!faulty) drop_buffer(block);
}

static void cured_by_update(void) {
    CUdeviceptr block = filled(0);
    CUgraph old = capture_step(block);
    CUgraphExec exec = reader_of(block);
    drop_buffer(block);
    update(exec, faulty ? old : capture_step(source));
    run_to_end(exec);
}

// Two nodes name the block, and the faulty twin patches only one.
static void cured_by_patches(void) {
    CUdeviceptr block = filled(0);
    CUgraph graph = new_graph();
    CUgraphNode first = add_copy(graph, NULL, block, result);
    CUgraphNode second = add_copy(graph, first, block, result);
    CUgraphExec exec = instantiate(graph);
    drop_buffer(block);
    CHECK(cuGraphExecKernelNodeSetParams_v2(exec, first, &COPY_KERNEL(source, result)));
    if (!faulty)
        CHECK(cuGraphExecKernelNodeSetParams_v2(exec, second, &COPY_KERNEL(source, result)));
    run_to_end(exec);
}

static void in_conditional_body(void) {
    CUdeviceptr block = filled(0);
    CUgraph graph = new_graph(), body;
    add_conditional(graph, NULL, &body);
    add_copy(body, NULL, block, result);
    CUgraphExec exec = instantiate(graph);
    run_to_end(exec);
    drop_buffer(block);
    if (faulty) run_to_end(exec);
}

static void in_struct(size_t offset) {
    CUdeviceptr block = filled(0);
    void *params[] = {(uint64_t[]){0, block + offset, 0}};
    CUgraphExec exec = instantiate(
        graph_of(&(CUDA_KERNEL_NODE_PARAMS){takes_struct, {1, 1, 1}, {1, 1, 1}, 0, params}));
    run_to_end(exec);
    drop_buffer(block);
    if (faulty) run_to_end(exec);
}

static void base_in_struct(void) { in_struct(0); }

static void interior_in_struct(void) { in_struct(64); }

MAIN(CASE(managed), CASE(registered), CASE(before_instantiation), CASE(cured_by_update),
     CASE(cured_by_patches), CASE(in_conditional_body), CASE(base_in_struct),
     CASE(interior_in_struct))

// Stream-ordered memory across pools, contexts and devices, and odd ways to free it. See twins.h.
#include "nodes.h"
#include "twins.h"

static CUdeviceptr block;

static void fill_on_b(void) {
    order_unless_faulty(a, b);
    CHECK(cuGraphLaunch(instantiate(graph_of(&COPY_KERNEL(source, block))), b));
}

static void explicit_pool(void) {
    CUmemoryPool pool;
    CHECK(cuMemPoolCreate(&pool, &(CUmemPoolProps)ON_DEVICE(0)));
    hold(a);
    CHECK(cuMemAllocFromPoolAsync(&block, BYTES, pool, a));
    fill_on_b();
    tell(ends_right(block));
}

// Allocates in the first context, and fills the block from `other`.
static void race_with(CUcontext other) {
    CHECK(cuCtxSetCurrent(context));
    hold(a);
    CHECK(cuMemAllocAsync(&block, BYTES, a));
    CUevent allocated = new_event();
    CHECK(cuEventRecord(allocated, a));
    CHECK(cuCtxSetCurrent(other));
    b = new_stream(CU_STREAM_NON_BLOCKING);
    if (!faulty) CHECK(cuStreamWaitEvent(b, allocated, 0));
    CHECK(cuMemsetD32Async(block, PATTERN, WORDS, b));
    release();
    CHECK(cuCtxSynchronize());
    CHECK(cuCtxSetCurrent(context));
    tell(ends_right(block));
}

static CUcontext new_context(void) {
    CUcontext made;
    CHECK(cuCtxCreate_v2(&made, 0, 0));
    return made;
}

static void two_contexts(void) { race_with(new_context()); }

static void two_devices(void) {
    CUcontext other;
    CHECK(cuDevicePrimaryCtxRetain(&other, 1));
    race_with(other);
}

// Leaves an allocation and a graph's use of it pending in the current context.
static void leave_pending(void) {
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CUgraph graph = new_graph();
    CHECK(cuMemAllocAsync(&block, BYTES, stream));
    CHECK(cuGraphAddMemsetNode(&(CUgraphNode){0}, graph, NULL, 0, FILL(block, 0), context));
    CHECK(cuGraphLaunch(instantiate(graph), stream));
}

// Pool memory outlives its context. The race afterwards gets the dead context's handles.
static void after_end(CUresult (*end)(CUcontext)) {
    CUcontext first = context;
    context = new_context();
    leave_pending();
    CHECK(end(context));
    CHECK(cuCtxSetCurrent(context = first));
    CHECK(cuMemFreeAsync(block, a));
    two_contexts();
}

static void after_destroy(void) { after_end(cuCtxDestroy_v2); }

static CUresult attach_and_detach_twice(CUcontext own) {
    CHECK(cuCtxAttach(&own, 0));
    CHECK(cuCtxDetach(own));
    return cuCtxDetach(own);
}

static void after_detach(void) { after_end(attach_and_detach_twice); }

static void after_reset(void) {
    leave_pending();
    CHECK(cuDevicePrimaryCtxReset_v2(0));
    set_up();
    explicit_pool();
}

static void use_in_conditional_body(void) {
    CUgraph graph = new_graph(), body;
    hold(a);
    CHECK(cuMemAllocAsync(&block, BYTES, a));
    add_conditional(graph, NULL, &body);
    add_copy(body, NULL, source, block);
    order_unless_faulty(a, b);
    CHECK(cuGraphLaunch(instantiate(graph), b));
    tell(ends_right(block));
}

static void freed_by_host(void) {
    CHECK(cuMemAllocAsync(&block, BYTES, a));
    CHECK(cuMemsetD32Async(block, PATTERN, WORDS, a));
    CHECK(cuStreamSynchronize(a));
    hold(a);
    CHECK(cuGraphLaunch(instantiate(graph_of(&COPY_KERNEL(block, result))), a));
    if (!faulty) {
        release();
        CHECK(cuStreamSynchronize(a));
    }
    CHECK(cuMemFree_v2(block));
    tell(ends_right(result));
}

static void freed_unused(void) {
    hold(a);
    CHECK(cuMemAllocAsync(&block, BYTES, a));
    order_unless_faulty(a, b);
    CHECK(cuMemFreeAsync(block, b));
    release();
    CHECK(cuCtxSynchronize());
}

static void freed_while_read(void) {
    CHECK(cuMemAllocAsync(&block, BYTES, a));
    CHECK(cuMemsetD32Async(block, PATTERN, WORDS, a));
    hold(a);
    CHECK(cuGraphLaunch(instantiate(graph_of(&COPY_KERNEL(block, result))), a));
    order_unless_faulty(a, b);
    CHECK(cuMemFreeAsync(block, b));
    tell(ends_right(result));
}

MAIN(CASE(explicit_pool), CASE(two_contexts), CASE(two_devices), CASE(after_destroy),
     CASE(after_detach),
     CASE(after_reset), CASE(use_in_conditional_body), CASE(freed_by_host), CASE(freed_unused),
     CASE(freed_while_read))

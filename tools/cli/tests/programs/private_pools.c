// Graphs whose captures take blocks from an allocator that reports as PyTorch's does. See twins.h.
#include "twins.h"

void tell_profiler(CUdeviceptr block, long bytes);
void set_stream(CUstream);

enum { MIB = 1 << 20, SHAPES = 4, SEGMENT = 256 * MIB, OUTPUT = 512 };

static CUdeviceptr new_segment(size_t bytes) {
    CUdeviceptr segment;
    CHECK(cuMemAlloc_v2(&segment, bytes));
    return segment;
}

static void begin(void) {
    set_stream(a);
    CHECK(cuStreamBeginCapture_v2(a, CU_STREAM_CAPTURE_MODE_GLOBAL));
}

static CUgraphExec end(void) {
    CUgraph graph;
    CHECK(cuStreamEndCapture(a, &graph));
    return instantiate(graph);
}

// The step has a temporary at the segment's start, and keeps `kept` bytes at its end.
static CUgraphExec capture(CUdeviceptr segment, int number, long temporary, long kept) {
    CUdeviceptr output = segment + SEGMENT - (number + 1) * kept;
    begin();
    tell_profiler(segment, temporary);
    launch(&COPY_KERNEL(source, segment), a);
    tell_profiler(output, kept);
    launch(&COPY_KERNEL(segment, output), a);
    tell_profiler(segment, -temporary);
    return end();
}

static void replay(const CUgraphExec *graphs, int count) {
    for (int step = 0; step < 40; step++) run_to_end(graphs[step % count]);
}

static void pool_per_shape(void) {
    CUgraphExec graphs[SHAPES];
    CUdeviceptr segment = 0;
    for (int i = 0; i < SHAPES; i++) {
        if (faulty || !segment) segment = new_segment(SEGMENT);
        graphs[i] = capture(segment, i, 200 * MIB, OUTPUT);
    }
    replay(graphs, SHAPES);
    for (int i = 0; i < SHAPES; i++) CHECK(cuGraphExecDestroy(graphs[i]));
}

static void never_replayed(void) {
    CUgraphExec used = capture(new_segment(SEGMENT), 0, 200 * MIB, OUTPUT);
    if (faulty) capture(new_segment(SEGMENT), 0, 200 * MIB, OUTPUT);
    replay(&used, 1);
}

static void outputs_fill_the_pools(void) {
    CUgraphExec graphs[SHAPES];
    for (int i = 0; i < SHAPES; i++) graphs[i] = capture(new_segment(SEGMENT), 0, MIB, 250 * MIB);
    replay(graphs, SHAPES);
}

static void allocation_nodes(void) {
    CUdeviceptr block;
    begin();
    CHECK(cuMemAllocAsync(&block, 3 * MIB, a));
    launch(&COPY_KERNEL(source, block), a);
    CHECK(cuMemFreeAsync(block, a));
    CUgraphExec graph = end();
    replay(&graph, 1);
}

MAIN(CASE(pool_per_shape), CASE(never_replayed), CASE(outputs_fill_the_pools), CASE(allocation_nodes))

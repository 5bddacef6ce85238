// The frame of the ordering programs: two operations on one block, on two streams.
//
//     PROGRAM CASE alloc|free ordered|unordered
//
// With `alloc`, the block is allocated on `a` and filled on `b`. With `free`, it is read on `a` and
// freed on `b`. The simulated driver scrambles a block when its allocation or its free runs, so
// the data tells which came first.
#pragma once

#include "common.h"

static CUstream a, b;
static bool ordered, frees;
static CUdeviceptr block, result;

// Copies WORDS words by one means or another. One of the two ends is in the block.
typedef void Use(CUdeviceptr from, CUdeviceptr to, CUstream);

// Room for a use that begins inside the block.
enum { BLOCK_BYTES = 4 * BYTES };
static size_t offset;

static void begin_pair(int argc, char **argv) {
    REQUIRE(argc == 4);
    frees = !strcmp(argv[2], "free");
    ordered = !strcmp(argv[3], "ordered");
    start();
    a = new_stream(CU_STREAM_NON_BLOCKING);
    b = new_stream(CU_STREAM_NON_BLOCKING);
    result = filled(0);
}

static void earlier(Use *use) {
    if (frees) {
        CHECK(cuMemAllocAsync(&block, BLOCK_BYTES, a));
        CHECK(cuMemsetD32Async(block, PATTERN, BLOCK_BYTES / 4, a));
        CHECK(cuStreamSynchronize(a));
    }
    hold(a);
    if (frees) {
        use(block + offset, result, a);
    } else {
        CHECK(cuMemAllocAsync(&block, BLOCK_BYTES, a));
        result = block + offset;
    }
}

static void later(Use *use) {
    if (frees)
        CHECK(cuMemFreeAsync(block, b));
    else
        use(source, result, b);
}

static void by_graph(CUdeviceptr from, CUdeviceptr to, CUstream stream) {
    CHECK(cuGraphLaunch(instantiate(graph_of(&COPY_KERNEL(from, to))), stream));
}

static void link_streams(CUstream from, CUstream to) {
    CUevent event = new_event();
    CHECK(cuEventRecord(event, from));
    CHECK(cuStreamWaitEvent(to, event, 0));
    // The next event gets the same handle, and must not inherit this one's meaning.
    CHECK(cuEventDestroy_v2(event));
}

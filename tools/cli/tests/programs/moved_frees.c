// Moved frees, where the shim is misled or memory runs out. The twins are the same. See twins.h.
#include "nodes.h"
#include "twins.h"

enum { SIZE = 2 << 20 };

static CUdeviceptr pooled(size_t bytes, CUstream stream) {
    CUdeviceptr block;
    CHECK(cuMemAllocAsync(&block, bytes, stream));
    return block;
}

// Names both addresses, and copies no word.
static void name(CUdeviceptr first, CUdeviceptr second, CUstream stream) {
    CUDA_KERNEL_NODE_PARAMS idle = COPY_KERNEL(first, second);
    idle.kernelParams[2] = &(unsigned){0};
    launch(&idle, stream);
}

// The free is moved for a use that is none. Once `b` has been released from a wait for `a`, the
// shim takes `a` to have finished, though it has yet to read the block.
static void behind_a_released_wait(void) {
    CUstream c = new_stream(CU_STREAM_NON_BLOCKING);
    CUdeviceptr block = pooled(BYTES, a), first = pooled(SIZE, a);
    CHECK(cuMemsetD32Async(block, PATTERN, WORDS, a));
    CHECK(cuCtxSynchronize());
    spin(c);
    name(block, source, c);
    hold(a);
    launch(&COPY_KERNEL(block, result), a);
    CHECK(cuMemFreeAsync(block, a));
    name(first, pooled(SIZE, a), b);
    CHECK(cuStreamSynchronize(c));
    CHECK(cuStreamSynchronize(b));
    CHECK(cuMemsetD32Async(pooled(BYTES, b), 0, WORDS, b));
    CHECK(cuStreamSynchronize(b));
    tell(ends_right(result));
}

// No moved free can help the allocation, so it has to fail without making its stream wait.
static void hopeless_allocation(void) {
    CUstream c = new_stream(CU_STREAM_NON_BLOCKING);
    CUdeviceptr flag = filled(0), block = pooled(BYTES, a), huge;
    CHECK(cuCtxSynchronize());
    spin(a);
    name(block, source, a);
    CHECK(cuStreamWaitValue32_v2(b, flag, 1, 0));
    CHECK(cuMemFreeAsync(block, b));
    REQUIRE(cuMemAllocAsync(&huge, (size_t)1 << 50, c) == CUDA_ERROR_OUT_OF_MEMORY);
    CHECK(cuStreamWriteValue32_v2(c, flag, 1, 0));
    tell(ends_right(source));
}

// A race, with an end pointer at the block after the use.
static void use_then_end_pointer(void) {
    CUdeviceptr first = pooled(SIZE, a), block = pooled(SIZE, a);
    REQUIRE(block == first + SIZE);
    CHECK(cuMemsetD32Async(block, PATTERN, WORDS, a));
    CHECK(cuCtxSynchronize());
    hold(a);
    launch(&COPY_KERNEL(block, result), a);
    name(first, block, a);
    CHECK(cuMemFreeAsync(block, b));
    tell(ends_right(result));
}

MAIN(CASE(behind_a_released_wait), CASE(hopeless_allocation), CASE(use_then_end_pointer))

// Loops that allocate from a pool and wait at every step. See twins.h.
#include "nodes.h"
#include "twins.h"

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *, int device);
CUresult cuMemPoolSetAttribute(CUmemoryPool, int attribute, void *value);

enum { STEPS = 150, MIB = 1 << 20, RELEASE_THRESHOLD = 4 };

static void keep_memory(CUmemoryPool pool) {
    CHECK(cuMemPoolSetAttribute(pool, RELEASE_THRESHOLD, &(uint64_t){UINT64_MAX}));
}

static CUdeviceptr allocate(size_t bytes) {
    CUdeviceptr block;
    CHECK(cuMemAllocAsync(&block, bytes, a));
    return block;
}

static void finish_step(CUdeviceptr block) {
    launch(&COPY_KERNEL(source, block), a);
    CHECK(cuMemFreeAsync(block, a));
    CHECK(cuStreamSynchronize(a));
}

static void default_pool(void) {
    CUmemoryPool pool;
    CHECK(cuDeviceGetDefaultMemPool(&pool, 0));
    if (!faulty) keep_memory(pool);
    for (int step = 0; step < STEPS; step++) finish_step(allocate(256 * MIB));
}

static void own_pool(void) {
    CUmemoryPool pool;
    CHECK(cuMemPoolCreate(&pool, &(CUmemPoolProps)ON_DEVICE(0)));
    if (!faulty) keep_memory(pool);
    for (int step = 0; step < STEPS; step++) {
        CUdeviceptr block;
        CHECK(cuMemAllocFromPoolAsync(&block, 256 * MIB, pool, a));
        finish_step(block);
    }
}

// Every allocation is slow, and none maps memory for the second time.
static void growing(void) {
    for (int step = 0; step < 30; step++) {
        launch(&COPY_KERNEL(source, allocate(64 * MIB)), a);
        CHECK(cuStreamSynchronize(a));
    }
}

static void seldom(void) {
    for (int step = 0; step < STEPS; step++) finish_step(allocate(step % 50 ? BYTES : 256 * MIB));
}

MAIN(CASE(default_pool), CASE(own_pool), CASE(growing), CASE(seldom))

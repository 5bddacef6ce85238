//! Where blocks lie, who may free them, and a pool's limit.

use crate::support::*;

const MIB: u64 = 1 << 20;
const OUT_OF_MEMORY: u32 = 2;

fn limited_pool(max_size: u64) -> Word {
    let mut props = ON_DEVICE;
    props[3] = max_size;
    make!(cuMemPoolCreate(props.as_ptr()))
}

fn try_allocate(size: u64, pool: Word, stream: Word) -> u32 {
    call!(cuMemAllocFromPoolAsync([NULL].as_mut_ptr(), size, pool, stream))
}

#[test]
fn blocks_of_one_kind_adjoin_whatever_is_allocated_between_them() {
    with_gpu(|gpu| {
        let graph = make!(cuGraphCreate(0));
        let one_of_each = || {
            mapped_cell();
            [
                make!(cuMemAlloc_v2(2 * MIB)),
                make!(cuMemAllocAsync(2 * MIB, gpu.a)),
                sized_alloc_node(graph, &[], 2 * MIB).1,
            ]
        };
        assert_eq!(one_of_each().map(|first| first + 2 * MIB), one_of_each());
    });
}

#[test]
fn a_block_can_be_freed_on_a_stream_of_another_context() {
    with_gpu(|gpu| {
        let pool = make!(cuDeviceGetDefaultMemPool(0));
        let used = || [7, 8].map(|attribute| ask!(cuMemPoolGetAttribute(pool, attribute)));
        let block = make!(cuMemAllocAsync(MIB, gpu.a));
        ok!(cuStreamSynchronize(gpu.a));
        assert_eq!(used(), [MIB, MIB]);
        let other = Gpu::in_new_context();
        let cell = hold(other.a);
        ok!(cuMemFreeAsync(block, other.a));
        assert_eq!(used(), [0, MIB]);
        assert_ne!(make!(cuMemAllocAsync(MIB, gpu.a)), block);
        poke(cell, 1);
        ok!(cuStreamSynchronize(other.a));
        assert_eq!(make!(cuMemAllocAsync(MIB, gpu.a)), block);
    });
}

#[test]
fn a_pool_refuses_to_pass_its_maximum_size() {
    with_gpu(|gpu| {
        let pool = limited_pool(64 * MIB);
        let block = make!(cuMemAllocFromPoolAsync(32 * MIB, pool, gpu.a));
        assert_eq!(try_allocate(34 * MIB, pool, gpu.a), OUT_OF_MEMORY);
        ok!(cuMemFreeAsync(block, gpu.a));
        assert_eq!(try_allocate(64 * MIB, pool, gpu.a), 0);
    });
}

#[test]
fn a_full_pool_makes_a_stream_wait_for_another_s_free_if_it_may() {
    with_gpu(|gpu| {
        let pool = limited_pool(32 * MIB);
        let allow = |allowed: i32| ok!(cuMemPoolSetAttribute(pool, 3, &raw const allowed));
        let block = make!(cuMemAllocFromPoolAsync(32 * MIB, pool, gpu.a));
        let cell = hold(gpu.a);
        ok!(cuMemFreeAsync(block, gpu.a));
        allow(0);
        assert_eq!(try_allocate(32 * MIB, pool, gpu.b), OUT_OF_MEMORY);
        allow(1);
        assert_eq!(make!(cuMemAllocFromPoolAsync(32 * MIB, pool, gpu.b)), block);
        assert_waits_for(gpu.b, cell);
    });
}

#[test]
fn a_blocking_free_of_a_pool_s_block_needs_a_context_and_waits_for_nothing() {
    with_gpu(|gpu| {
        let block = make!(cuMemAllocAsync(MIB, gpu.a));
        ok!(cuStreamSynchronize(gpu.a));
        hold(gpu.a);
        assert_eq!(std::thread::spawn(move || call!(cuMemFree_v2(block))).join().unwrap(), 201);
        ok!(cuMemFree_v2(block));
        assert_eq!(make!(cuMemAllocAsync(MIB, gpu.b)), block);
    });
}

#[test]
fn a_wait_gives_back_the_unused_memory_beyond_the_release_threshold() {
    with_gpu(|gpu| {
        let pool = limited_pool(0);
        let reserved = || [5, 6].map(|attribute| ask!(cuMemPoolGetAttribute(pool, attribute)));
        for threshold in [0, 64 * MIB, 128 * MIB] {
            ok!(cuMemPoolSetAttribute(pool, 4, [threshold].as_ptr()));
            ok!(cuMemFreeAsync(make!(cuMemAllocFromPoolAsync(128 * MIB, pool, gpu.a)), gpu.a));
            assert_eq!(reserved(), [128 * MIB; 2]);
            ok!(cuStreamSynchronize(gpu.a));
            assert_eq!(reserved(), [threshold, 128 * MIB]);
        }
    });
}

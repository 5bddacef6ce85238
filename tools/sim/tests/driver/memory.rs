//! Pools, copies, virtual memory and the matrix-vector twin.

use crate::support::*;

#[test]
fn a_freed_block_goes_to_another_stream_only_once_ordered_or_finished() {
    with_gpu(|gpu| {
        let pool = make!(cuMemPoolCreate(ON_DEVICE.as_ptr()));
        let allocate = |stream| make!(cuMemAllocFromPoolAsync(1000, pool, stream));
        let block = allocate(gpu.a);
        assert!(block > 1 << 32);
        gpu.spin(gpu.a);
        ok!(cuMemFreeAsync(block, gpu.a));
        assert_ne!(allocate(gpu.b), block);
        order(gpu.a, gpu.b);
        assert_eq!(allocate(gpu.b), block);
        ok!(cuMemFreeAsync(block, gpu.b));
        ok!(cuStreamSynchronize(gpu.b));
        assert_eq!(allocate(gpu.a), block);
    });
}

#[test]
fn async_copies_treat_pageable_memory_at_once_and_pinned_memory_late() {
    with_gpu(|gpu| {
        let mut pageable = [7u32];
        gpu.spin(gpu.a);
        ok!(cuMemcpyHtoDAsync_v2(gpu.out, pageable.as_ptr(), 4, gpu.a));
        pageable[0] = 8;
        ok!(cuMemcpyDtoHAsync_v2(pageable.as_mut_ptr(), gpu.out, 4, gpu.a));
        assert_eq!(pageable, [7]);

        let mut registered = [0u32];
        ok!(cuMemHostRegister_v2(registered.as_mut_ptr(), 4, 0));
        assert_eq!(call!(cuMemHostRegister_v2(registered.as_mut_ptr(), 4, 0)), 712);
        ok!(cuMemcpyDtoHAsync_v2(registered.as_mut_ptr(), gpu.out, 4, gpu.a));
        assert_eq!(peek::<u32>(registered.as_ptr() as Word), 0);
        ok!(cuMemHostUnregister(registered.as_mut_ptr()));
        assert_eq!(registered, [7]);
    });
}

#[test]
fn a_copy_node_rereads_pageable_memory() {
    with_gpu(|gpu| {
        let source = std::cell::Cell::new(1u32);
        let graph =
            capture(gpu.a, || ok!(cuMemcpyHtoDAsync_v2(gpu.out, source.as_ptr(), 4, gpu.a)));
        source.set(9);
        run_once(graph, gpu.a);
        assert_eq!(read(gpu.out), 9);
    });
}

#[test]
fn pitched_copies_and_memsets_touch_only_their_rectangle() {
    with_gpu(|_| {
        let image = upload(&[0u8, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]);
        ok!(cuMemsetD2D8_v2(image + 2, 4, 99, 1, 2));
        let mut found = [0u8; 4];
        let from = [1, 1, 2, 0, image, 0, 4];
        let to = [0, 0, 1, found.as_mut_ptr() as u64, 0, 0, 2];
        ok!(cuMemcpy2D_v2([from.as_slice(), &to, &[2, 2]].concat().as_ptr()));
        assert_eq!(found, [5, 99, 9, 10]);
        assert_eq!(call!(cuMemcpyDtoH_v2(found.as_mut_ptr(), image + 10, 4)), 1);
    });
}

#[test]
fn mappings_share_physical_memory_and_an_unmapped_range_is_harmless() {
    with_gpu(|gpu| {
        const SIZE: u64 = 2 << 20;
        let base = make!(cuMemAddressReserve(2 * SIZE, 0, NULL, 0));
        let physical = make!(cuMemCreate(SIZE, ON_DEVICE.as_ptr(), 0));
        ok!(cuMemMap(base, SIZE, 0, physical, 0));
        ok!(cuMemMap(base + SIZE, SIZE, 0, physical, 0));
        ok!(cuMemRelease(physical));
        gpu.copy(gpu.a, gpu.two, base);
        assert_eq!(read(base + SIZE), 2);
        ok!(cuMemUnmap(base, 2 * SIZE));
        ok!(cuMemAddressFree(base, 2 * SIZE));
        gpu.copy(gpu.a, base, gpu.one);
        gpu.copy(gpu.a, gpu.two, 0x10);
        assert_eq!(read(gpu.one), 0);
    });
}

#[test]
fn pointers_are_told_apart() {
    with_gpu(|gpu| {
        let (pinned, managed) = (make!(cuMemAllocHost_v2(8)), make!(cuMemAllocManaged(8, 1)));
        let memory_type = |address| make!(cuPointerGetAttribute(2, address));
        assert_eq!([gpu.one, pinned, managed].map(memory_type), [2, 1, 2]);
        assert_eq!(make!(cuPointerGetAttribute(8, managed)), 1);
        assert_eq!(make!(cuPointerGetAttribute(11, pinned + 4)), pinned);
        let mut found = 9u32;
        assert_eq!(call!(cuPointerGetAttribute(&raw mut found, 2, &raw const found)), 1);
        ok!(cuPointerGetAttributes(
            1,
            [2u32].as_ptr(),
            [&raw mut found].as_ptr(),
            &raw const found
        ));
        assert_eq!(found, 0);
        assert_eq!(call!(cuMemAlloc_v2([NULL].as_mut_ptr(), u64::MAX)), 2);
    });
}

#[test]
fn the_routed_matvec_uses_each_token_s_experts() {
    with_gpu(|gpu| {
        let (experts, rows, cols, used, batch) = (3, 2, 64, 2, 2);
        let scales = [(0x3800u16, 0.5), (0xc000, -2.0)];
        let weight = |row: usize, col: usize| ((row * 37 + col * 11) % 256) as u8;
        let mut weights = Vec::new();
        for row in 0..experts * rows {
            for (block, (half, _)) in scales.iter().enumerate() {
                weights.extend(half.to_le_bytes());
                weights.extend((0..32).map(|col| weight(row, block * 32 + col)));
            }
        }
        let ids = [2u32, 0, 1, 2];
        let x: Vec<f32> = (0..batch * cols).map(|i| (i % 7) as f32 - 3.0).collect();
        let y = upload(&[0f32; 8]);
        let buffers = [upload(&weights), upload(&ids), upload(&x), y];
        gpu.launch(
            gpu.a,
            c"gw_routed_matvec",
            &[buffers, [rows, cols, used, batch].map(|n| n as u64)].concat(),
        );
        for index in 0..batch * used * rows {
            let (slot, row) = (index / rows, ids[index / rows] as usize * rows + index % rows);
            let term = |col: usize| {
                scales[col / 32].1 * f32::from(weight(row, col) as i8) * x[slot / used * cols + col]
            };
            let found = f32::from_bits(read(y + 4 * index as u64) as u32);
            assert_eq!(found, (0..cols).map(term).sum());
        }
    });
}

#[test]
fn a_small_blocking_copy_from_pageable_or_managed_memory_waits_for_earlier_work() {
    with_gpu(|gpu| {
        let pageable = 7u32;
        for source in [&raw const pageable as Word, make!(cuMemAllocManaged(4, 1))] {
            let cell = mapped_cell();
            gpu.spin(NULL);
            gpu.copy(NULL, gpu.one, cell);
            ok!(cuMemcpy(gpu.out, source, 4));
            assert_eq!(peek::<u32>(cell), 1);
        }
    });
}

//! Waits on a word of host memory, and what they do and do not hold up.

use crate::support::*;

#[test]
fn a_stream_of_another_context_releases_a_wait_on_pinned_or_registered_memory() {
    with_gpu(|gpu| {
        let registered = Box::into_raw(Box::new(0u32)) as Word;
        ok!(cuMemHostRegister_v2(registered, 4, 3));
        let cells = [mapped_cell(), registered];
        let other = Gpu::in_new_context();
        for cell in cells {
            let word = make!(cuMemHostGetDevicePointer_v2(cell, 0));
            ok!(cuStreamWaitValue32_v2(gpu.a, word, 7, 0));
            ok!(cuStreamWriteValue32_v2(other.a, word, 6, 0));
            assert!(!finishes(gpu.a));
            ok!(cuStreamWriteValue32_v2(other.a, word, 7, 0));
            assert!(finishes(gpu.a));
            assert_eq!(peek::<u32>(cell), 7);
        }
    });
}

#[test]
fn a_host_store_releases_a_wait_while_another_thread_synchronizes() {
    with_gpu(|gpu| {
        let waiting = mapped_cell();
        gpu.copy(gpu.a, gpu.one, waiting);
        let cell = hold(gpu.a);
        gpu.copy(gpu.a, gpu.two, gpu.out);
        std::thread::spawn(move || {
            while peek::<u32>(waiting) == 0 {
                std::thread::yield_now();
            }
            poke(cell, 1);
        });
        assert_eq!(read(gpu.out), 2);
        assert_eq!(peek::<u32>(cell), 1);
    });
}

#[test]
fn a_waiting_kernel_holds_up_only_what_is_ordered_after_it() {
    with_gpu(|gpu| {
        let (cell, event) = (mapped_cell(), make!(cuEventCreate(2)));
        gpu.launch(gpu.a, c"gw_await", &[cell, 1]);
        ok!(cuEventRecord(event, gpu.a));
        gpu.spin(gpu.b);
        assert!(finishes(gpu.b));
        let other = Gpu::in_new_context();
        ok!(cuStreamWaitEvent(other.a, event, 0));
        assert_eq!(call!(cuEventRecord(event, other.b)), 400, "it belongs to the first context");
        assert_waits_for(other.a, cell);
    });
}

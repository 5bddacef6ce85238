//! What makes pending work run.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use crate::support::*;

const NOT_READY: u32 = 600;
const GIVE_UP: Duration = Duration::from_secs(60);

#[test]
fn only_repeated_polls_run_work() {
    with_gpu(|gpu| {
        let (cell, event) = (mapped_cell(), make!(cuEventCreate(0)));
        gpu.copy(gpu.a, gpu.one, cell);
        gpu.spin(gpu.a);
        ok!(cuEventRecord(event, gpu.a));
        assert_eq!(call!(cuEventQuery(event)), NOT_READY);
        assert_eq!(call!(cuStreamQuery(gpu.a)), NOT_READY);
        assert_eq!(peek::<u32>(cell), 0);
        assert!((0..20).any(|_| call!(cuEventQuery(event)) == 0));
        assert_eq!(peek::<u32>(cell), 1);
        ok!(cuStreamQuery(gpu.a));
    });
}

#[test]
fn a_wait_advances_other_streams_up_to_their_long_kernels() {
    with_gpu(|gpu| {
        let cell = mapped_cell();
        gpu.copy(gpu.a, gpu.one, cell);
        gpu.launch(gpu.a, c"gw_spin", &[u64::MAX]);
        gpu.copy(gpu.a, gpu.two, cell);
        gpu.spin(gpu.b);
        ok!(cuStreamSynchronize(gpu.b));
        assert_eq!(peek::<u32>(cell), 1);
    });
}

#[test]
fn a_host_that_polls_memory_gets_on() {
    with_gpu(|gpu| {
        let (cell, began) = (mapped_cell(), Instant::now());
        gpu.spin(gpu.a);
        gpu.copy(gpu.a, gpu.one, cell);
        while peek::<u32>(cell) != 1 {
            assert!(began.elapsed() < GIVE_UP);
        }
    });
}

#[test]
fn a_backlog_runs_by_itself() {
    with_gpu(|gpu| {
        let cell = mapped_cell();
        (0..5000).for_each(|_| gpu.copy(gpu.a, gpu.one, cell));
        assert_eq!(peek::<u32>(cell), 1);
    });
}

#[test]
fn a_host_function_runs_unprompted_and_may_block() {
    extern "C" fn gate((entered, open): &(Sender<u32>, Receiver<()>)) {
        entered.send(call!(cuCtxSynchronize())).unwrap();
        open.recv().unwrap();
    }
    with_gpu(|gpu| {
        let ((entered_tx, entered_rx), (open_tx, open_rx)) = (channel::<u32>(), channel::<()>());
        let ends = (entered_tx, open_rx);
        ok!(cuLaunchHostFunc(gpu.a, gate as *const (), &raw const ends));
        gpu.copy(gpu.a, gpu.two, gpu.out);
        assert_eq!(entered_rx.recv_timeout(GIVE_UP), Ok(800), "it may not call the driver");
        gpu.spin(gpu.b);
        ok!(cuStreamSynchronize(gpu.b));
        assert_eq!(make!(cuMemcpyDtoH_v2(gpu.out, 4)), 0);
        open_tx.send(()).unwrap();
        assert_eq!(read(gpu.out), 2);
    });
}

#[test]
fn a_value_wait_holds_its_stream_until_the_write() {
    with_gpu(|gpu| {
        let flag = upload(&[0u32]);
        gpu.spin(gpu.a);
        gpu.copy(gpu.a, gpu.one, gpu.out);
        ok!(cuStreamWriteValue32_v2(gpu.a, flag, 5, 0));
        ok!(cuStreamWaitValue32_v2(gpu.b, flag, 3, 0));
        gpu.copy(gpu.b, gpu.two, gpu.out);
        assert_eq!(read(gpu.out), 2);
    });
}

#[test]
fn events_time_a_long_kernel() {
    with_gpu(|gpu| {
        let [start, end, untimed] = [0, 0, 2].map(|flags| make!(cuEventCreate(flags)));
        let mut milliseconds = 0f32;
        ok!(cuEventRecord(start, gpu.a));
        gpu.spin(gpu.a);
        ok!(cuEventRecord(untimed, gpu.a));
        ok!(cuEventRecord(end, gpu.a));
        assert_eq!(call!(cuEventElapsedTime(&raw mut milliseconds, start, end)), NOT_READY);
        ok!(cuEventSynchronize(end));
        ok!(cuEventElapsedTime(&raw mut milliseconds, start, end));
        assert!(milliseconds >= 0.5);
        assert_eq!(call!(cuEventElapsedTime(&raw mut milliseconds, start, untimed)), 400);
    });
}

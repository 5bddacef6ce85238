//! A test suite whose tests share one CUDA context, with two faults for graphwarden to explain.
//!
//! One test queries an event while another captures in global mode, and one divides by zero. So
//! every test is ignored, and `docs/development/kernels.md` says how to run them.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{LazyLock, PoisonError, RwLock};
use std::thread;
use std::time::{Duration, Instant};

use graphwarden_kernels::Error;
use graphwarden_kernels::driver::{
    Buffer, CaptureMode, Event, Gpu, GraphSlot, Kernels, Pinned, Span, Stream, process,
};

const FLOATS: usize = 256;

struct Shared {
    gpu: &'static Gpu,
    kernels: Kernels<'static>,
    event: Event<'static>,
}

/// The context, made current on this thread.
fn cuda() -> &'static Shared {
    static GPU: LazyLock<Gpu> = LazyLock::new(|| Gpu::open().unwrap());
    static SHARED: LazyLock<Shared> = LazyLock::new(|| Shared {
        gpu: &GPU,
        kernels: Kernels::load(&GPU).unwrap(),
        event: Event::new(&GPU).unwrap(),
    });
    SHARED.gpu.attach().unwrap();
    &SHARED
}

/// The suite's rule: write for a global capture, and read for any other use of the device.
static DEVICE: RwLock<()> = RwLock::new(());

static CAPTURING: AtomicBool = AtomicBool::new(false);
static POLLED: AtomicBool = AtomicBool::new(false);

/// Gives up in the end, because with one test thread, or a filter, the other test is not running.
fn wait_for(other_test: &AtomicBool) {
    let deadline = Instant::now() + Duration::from_secs(5);
    while !other_test.load(Ordering::Acquire) && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(1));
    }
}

/// Checks that `work` brings the first of its two arrays to the second.
fn assert_copies(work: impl FnOnce(&Shared, &Stream, Span<f32>, Span<f32>) -> Result<(), Error>) {
    let cuda = cuda();
    let stream = Stream::new(cuda.gpu).unwrap();
    let [from, to] = [(); 2].map(|()| Buffer::new(cuda.gpu, FLOATS).unwrap());
    let input = Vec::from_iter((1..=FLOATS).map(|index| index as f32));
    stream.upload(&input, from.span()).unwrap();
    stream.upload(&[0.0; FLOATS], to.span()).unwrap();
    work(cuda, &stream, from.span(), to.span()).unwrap();
    let mut host = Pinned::new(cuda.gpu, FLOATS).unwrap();
    assert_eq!(stream.download(to.span(), &mut host).unwrap(), input);
}

#[test]
#[ignore = "it fails on purpose, and needs a CUDA driver"]
fn captures_a_decode_step_in_global_mode() {
    let _alone = DEVICE.write().unwrap_or_else(PoisonError::into_inner);
    assert_copies(|cuda, stream, from, to| {
        let mut graph = GraphSlot::new(cuda.gpu);
        graph.capture_in(CaptureMode::Global, stream, || {
            cuda.kernels.copy(stream, from, to)?;
            CAPTURING.store(true, Ordering::Release);
            wait_for(&POLLED);
            Ok(())
        })?;
        graph.launch(stream)
    });
}

#[test]
#[ignore = "it fails on purpose, and needs a CUDA driver"]
fn polls_an_event_without_the_lock() {
    let cuda = cuda();
    wait_for(&CAPTURING);
    let finished = cuda.event.query();
    POLLED.store(true, Ordering::Release);
    assert!(finished.unwrap(), "an event that was never recorded is complete");
}

/// Nothing stores it before it is read.
static BLOCK_SIZE: AtomicU32 = AtomicU32::new(0);

#[inline(never)]
fn blocks_for_cached_kernel(elements: u32) -> u32 {
    process::divide(elements, BLOCK_SIZE.load(Ordering::Relaxed))
}

#[test]
#[ignore = "it kills the process on purpose, and needs a CUDA driver"]
fn divides_by_a_block_size_that_was_never_stored() {
    process::forbid_core_dumps();
    let _shared = DEVICE.read().unwrap_or_else(PoisonError::into_inner);
    assert_copies(|cuda, stream, from, to| {
        cuda.kernels.copy(stream, from, to)?;
        let worker = thread::Builder::new().name("jit-worker".into());
        let worker = worker.spawn(|| blocks_for_cached_kernel(std::hint::black_box(FLOATS as u32)));
        assert_eq!(worker.unwrap().join().unwrap(), 1);
        Ok(())
    });
}

/// A correct test: it copies an array in `parts` kernels, by a graph if their number is even.
fn copy_in_parts(parts: usize) {
    let _shared = DEVICE.read().unwrap_or_else(PoisonError::into_inner);
    assert_copies(|cuda, stream, from, to| {
        let launch = || {
            (0..parts).try_for_each(|part| {
                let (start, end) = (part * FLOATS / parts, (part + 1) * FLOATS / parts);
                let [from, to] = [from, to].map(|span| span.part(start, end - start));
                cuda.kernels.copy(stream, from, to)
            })
        };
        if parts % 2 == 1 {
            return launch();
        }
        let mut graph = GraphSlot::new(cuda.gpu);
        graph.capture(stream, launch)?;
        graph.launch(stream)
    });
}

macro_rules! bystanders {
    ($($name:ident: $parts:literal,)*) => {$(
        #[test]
        #[ignore = "it needs a CUDA driver"]
        fn $name() {
            copy_in_parts($parts);
        }
    )*};
}

bystanders! {
    one_kernel_copies_an_array: 1,
    two_nodes_copy_an_array: 2,
    three_kernels_copy_an_array: 3,
    four_nodes_copy_an_array: 4,
    five_kernels_copy_an_array: 5,
    six_nodes_copy_an_array: 6,
    seven_kernels_copy_an_array: 7,
    eight_nodes_copy_an_array: 8,
    nine_kernels_copy_an_array: 9,
    ten_nodes_copy_an_array: 10,
    eleven_kernels_copy_an_array: 11,
    twelve_nodes_copy_an_array: 12,
    thirteen_kernels_copy_an_array: 13,
}

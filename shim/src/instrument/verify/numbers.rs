//! Reads the numbers of a thread's launches, copies and memsets, for `frozen-value`. They stay in
//! the process, but for those of a finding.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use graphwarden_core::event::{NumberKind, NumberType, UseKind};
use graphwarden_core::frozen::{Log, Number, Operation};
use graphwarden_core::hash::KernelId;
use graphwarden_core::label::is_collective;
use graphwarden_core::trace::may_be_address;

use super::frozen;
use crate::cuda::{KernelNodeV1, arguments};
use crate::state::captures::Capture;
use crate::state::kernel::Kernel;
use crate::state::stream::Stream;
use crate::sys::{lock, settings};
use crate::telemetry::{EventWriter, origin};

const MOST_ADDRESSES: usize = 16;
/// A capture that fails leaves its operations behind.
const MOST_OPEN_CAPTURES: usize = 8;
/// Parts of the names of kernels whose seeds and offsets are a library's business.
const GENERATORS: [&str; 6] = ["curand", "philox", "threefry", "random", "rng_", "dropout"];

/// The Python package judges such a process, with the types that PyTorch's dispatcher has.
static HAS_PYTORCH: AtomicBool = AtomicBool::new(false);

/// One thread's operations.
#[derive(Default)]
pub struct Numbers {
    eager: Arc<Mutex<Log>>,
    /// By the capture's id.
    captured: Vec<(u32, Vec<Operation>)>,
    has_recorded_event: bool,
}

impl Numbers {
    /// `None` without `--verify`.
    pub fn for_thread() -> Option<Box<Self>> {
        settings::verifies().then(Box::default)
    }

    #[cold]
    pub fn kernel(
        &mut self,
        out: &EventWriter,
        stream: &Stream,
        kernel: &Kernel,
        launch: &KernelNodeV1,
    ) {
        if HAS_PYTORCH.load(Relaxed) || kernel.name().starts_with(b"_ZN2at6native") {
            return HAS_PYTORCH.store(true, Relaxed);
        }
        let (mut numbers, mut addresses) = (Vec::new(), Vec::new());
        for (index, argument) in arguments::of(kernel.layout(), &launch.parameters, &launch.extra) {
            let words = argument.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
            addresses.extend(
                words.filter(|&it| may_be_address(it)).take(MOST_ADDRESSES - addresses.len()),
            );
            if let Some(declared) =
                kernel.number_type(index).filter(|_| matches!(argument.len(), 2 | 4 | 8))
            {
                let mut word = [0; 8];
                word[..argument.len()].copy_from_slice(argument);
                let (bytes, bits) = (argument.len() as u8, u64::from_le_bytes(word));
                numbers.push(Number {
                    kind: NumberKind::PARAMETER,
                    index: index as u32,
                    declared,
                    bytes,
                    bits,
                });
            }
        }
        let grid = launch.geometry.grid.into_iter().zip(0..);
        numbers.extend(grid.map(|(blocks, axis)| size(NumberKind::GRID, axis, blocks.into())));
        if stream.is_capturing() && has_own_counters(kernel.name()) {
            numbers.clear();
        }
        self.add(out, stream, (UseKind::KERNEL, kernel.id), numbers, addresses);
    }

    /// A copy or a memset.
    #[cold]
    pub fn transfer(
        &mut self,
        out: &EventWriter,
        stream: &Stream,
        kind: UseKind,
        bytes: u64,
        ends: &[u64],
    ) {
        if !HAS_PYTORCH.load(Relaxed) {
            self.add(
                out,
                stream,
                (kind, KernelId::NONE),
                vec![size(NumberKind::BYTES, 0, bytes)],
                ends.into(),
            );
        }
    }

    fn add(
        &mut self,
        out: &EventWriter,
        stream: &Stream,
        user: (UseKind, KernelId),
        numbers: Vec<Number>,
        addresses: Vec<u64>,
    ) {
        let (origin, follows_event) =
            (origin::of_every_call(out), std::mem::take(&mut self.has_recorded_event));
        let operation = Operation { user, origin, numbers, addresses, follows_event };
        if !stream.is_capturing() {
            return lock(&*self.eager).add(operation);
        }
        let Some(capture) = stream.member.capture() else { return };
        match self.captured.iter_mut().find(|it| it.0 == capture) {
            Some((_, all)) => all.extend((all.len() < Log::MOST_OPERATIONS).then_some(operation)),
            None => {
                self.captured.insert(0, (capture, vec![operation]));
                self.captured.truncate(MOST_OPEN_CAPTURES);
            }
        }
    }

    pub fn event_recorded(&mut self) {
        self.has_recorded_event = true;
    }

    #[cold]
    pub fn capture_ended(&mut self, out: &mut EventWriter, capture: &Capture) {
        let Some(at) = self.captured.iter().position(|it| it.0 == capture.id) else { return };
        let (_, operations) = self.captured.remove(at);
        if !capture.is_into_graph && !HAS_PYTORCH.load(Relaxed) {
            frozen::captured(out, capture, operations, &self.eager);
        }
    }
}

fn size(kind: NumberKind, index: u32, bits: u64) -> Number {
    Number { kind, index, declared: NumberType::INTEGER, bytes: 8, bits }
}

fn has_own_counters(name: &[u8]) -> bool {
    let text = String::from_utf8_lossy(name).to_ascii_lowercase();
    is_collective(name) || GENERATORS.iter().any(|part| text.contains(part))
}

//! The operations that can be queued, and their form in the ring.

use std::sync::Arc;

use graphwarden_core::hash::{Geometry, KernelId};

use super::validated::ValidatedId;
use crate::cuda::arguments::Gathered;
use crate::cuda::replay::{DeviceTransfer, SavedLaunch};
use crate::cuda::{Attributes, FunctionHandle, KernelNodeV1};
use crate::state::kernel::Kernel;

/// The parts of a launch that are fixed once a node has been built from it.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct LaunchShape {
    /// The function itself can be patched. cuDNN, for one, loads a new copy of a kernel for every
    /// sequence length.
    pub kernel: KernelId,
    pub block: [u32; 3],
    pub attributes: Attributes,
    /// The size of the argument buffer, where the arguments came as one.
    pub buffer: Option<u32>,
    /// Two kernels can share a name, and differ in their parameters.
    pub words: u32,
}

impl LaunchShape {
    /// A hash that is equal for equal shapes.
    pub fn structure(&self) -> u64 {
        self.kernel.0 ^ u64::from(self.block[0]) << 32
    }
}

/// A launch that borrows from the program's call.
pub struct LaunchCall<'a> {
    pub shape: LaunchShape,
    pub launch: &'a KernelNodeV1,
    pub arguments: &'a [u64],
    pub kernel: &'a Arc<Kernel>,
}

impl<'a> LaunchCall<'a> {
    /// Copies the arguments into `room`. `None` if they cannot be.
    #[inline(always)]
    pub fn new(
        kernel: &'a Arc<Kernel>,
        launch: &'a KernelNodeV1,
        attributes: Attributes,
        room: &'a mut Gathered,
    ) -> Option<Self> {
        let (arguments, buffer) = kernel.save_arguments(launch, room)?;
        let (block, words) = (launch.geometry.block, arguments.len() as u32);
        let shape = LaunchShape { kernel: kernel.id, block, attributes, buffer, words };
        Some(Self { shape, launch, arguments, kernel })
    }
}

/// Where an operation stands in its run.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Within,
    First,
    /// The first, after a run that only grew too long.
    AfterCut,
}

/// A record's first word.
#[derive(Clone, Copy)]
pub struct Header {
    pub stream_index: u8,
    pub place: Place,
    /// The program's thread has made this launch itself. It only keeps its place in its chunk.
    pub is_launched: bool,
}

const IS_FIRST: u64 = 1 << 8;
const IS_LAUNCHED: u64 = 1 << 9;
const IS_MEMSET: u64 = 1 << 10;
const IS_COPY: u64 = 1 << 11;
const IS_AFTER_CUT: u64 = 1 << 12;

/// Of a launch's words, these come before its arguments.
pub const LAUNCH_WORDS: usize = 3;

pub enum Record<'a> {
    /// With all of it that can be patched: its function, its grid and shared memory, and its arguments.
    Launch(ValidatedId, &'a [u64]),
    Transfer(DeviceTransfer),
}

#[inline(always)]
fn pair(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

fn halves(word: u64) -> [u32; 2] {
    [(word >> 32) as u32, word as u32]
}

impl Header {
    #[inline(always)]
    fn word(self) -> u64 {
        let place = match self.place {
            Place::Within => 0,
            Place::First => IS_FIRST,
            Place::AfterCut => IS_AFTER_CUT,
        };
        u64::from(self.stream_index) | place | (IS_LAUNCHED * u64::from(self.is_launched))
    }

    /// The arguments follow.
    #[inline(always)]
    pub fn with_launch(self, id: ValidatedId, launch: &KernelNodeV1) -> [u64; 1 + LAUNCH_WORDS] {
        let [function, xy, rest] = head_of(launch);
        [self.word() | pair(id.0, 0), function, xy, rest]
    }

    pub fn with_transfer(self, transfer: DeviceTransfer) -> [u64; 4] {
        match transfer {
            DeviceTransfer::Memset { to, value, element_bytes, count } => {
                [self.word() | IS_MEMSET, to, pair(value, element_bytes), count]
            }
            DeviceTransfer::Copy { to, from, bytes } => [self.word() | IS_COPY, to, from, bytes],
        }
    }
}

pub fn decode(words: &[u64]) -> (Header, Record<'_>) {
    let has = |flag| words[0] & flag != 0;
    let place = match words[0] & (IS_FIRST | IS_AFTER_CUT) {
        0 => Place::Within,
        IS_FIRST => Place::First,
        _ => Place::AfterCut,
    };
    let record = match *words {
        [_, to, word, count] if has(IS_MEMSET) => {
            let [value, element_bytes] = halves(word);
            Record::Transfer(DeviceTransfer::Memset { to, value, element_bytes, count })
        }
        [_, to, from, bytes] if has(IS_COPY) => {
            Record::Transfer(DeviceTransfer::Copy { to, from, bytes })
        }
        _ => Record::Launch(ValidatedId(halves(words[0])[0]), &words[1..]),
    };
    (Header { stream_index: words[0] as u8, place, is_launched: has(IS_LAUNCHED) }, record)
}

#[inline(always)]
pub fn head_of(launch: &KernelNodeV1) -> [u64; LAUNCH_WORDS] {
    let Geometry { grid: [x, y, z], shared_bytes, .. } = launch.geometry;
    [launch.function.0, pair(x, y), pair(z, shared_bytes)]
}

/// From the words of a [`Record::Launch`].
pub fn saved_launch<'a>(
    words: &'a [u64],
    shape: &LaunchShape,
    kernel: &'a Kernel,
) -> SavedLaunch<'a> {
    let ([x, y], [z, shared_bytes]) = (halves(words[1]), halves(words[2]));
    SavedLaunch {
        function: FunctionHandle(words[0]),
        geometry: Geometry { grid: [x, y, z], block: shape.block, shared_bytes },
        attributes: shape.attributes,
        buffer: shape.buffer,
        layout: kernel.layout(),
        words: &words[LAUNCH_WORDS..],
    }
}

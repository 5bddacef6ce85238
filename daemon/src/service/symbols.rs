//! Names the frames of a stack, from the files that the process had loaded.
//!
//! Reading a large library's symbols can take seconds, in which rings would overflow, so it has
//! a thread of its own. The names go into the recording, which then needs none of those files.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use addr2line::Loader;
use crossbeam_channel::{Receiver, Sender};
use graphwarden_core::event::{Body, Event, StackNamed};
use graphwarden_core::recording::ProcessKey;
use object::{Object, ObjectSymbol, ReadCache, SymbolKind};

use crate::demangled;

const MOST_WAITING: usize = 1024;
const FRAMES_SHOWN: usize = 4;
const FRAMES_READ: usize = 64;
/// Files are let go after this long without a question.
const KEEP_FILES: Duration = Duration::from_secs(2);

type Stack = (ProcessKey, Event);

pub struct Symbols {
    question_tx: Sender<Stack>,
    answer_rx: Receiver<Stack>,
    /// One for each question that has no answer yet, oldest first.
    waiting: Vec<ProcessKey>,
}

impl Symbols {
    pub fn start() -> io::Result<Self> {
        let (question_tx, question_rx) = crossbeam_channel::unbounded::<Stack>();
        let (answer_tx, answer_rx) = crossbeam_channel::unbounded();
        std::thread::Builder::new().name("symbols".into()).spawn(move || {
            while let Ok(first) = question_rx.recv() {
                let mut files = Files::default();
                let more = std::iter::from_fn(|| question_rx.recv_timeout(KEEP_FILES).ok());
                for (process, event) in std::iter::once(first).chain(more) {
                    // The collector may have stopped waiting.
                    let _ = answer_tx.send((process, files.name(event)));
                }
            }
        })?;
        Ok(Self { question_tx, answer_rx, waiting: Vec::new() })
    }

    /// A stack that finds no room stays without names.
    pub fn ask(&mut self, process: ProcessKey, event: &Event) {
        if self.waiting.len() < MOST_WAITING
            && self.question_tx.send((process, event.clone())).is_ok()
        {
            self.waiting.push(process);
        }
    }

    pub fn answer(&mut self, patience: Duration) -> Option<Stack> {
        self.waiting.first()?;
        let answer = self.answer_rx.recv_timeout(patience);
        match answer {
            Ok(_) => drop(self.waiting.remove(0)),
            Err(error) if error.is_disconnected() => self.waiting.clear(),
            Err(_) => {}
        }
        answer.ok()
    }

    pub fn is_working_for(&self, process: ProcessKey) -> bool {
        self.waiting.contains(&process)
    }
}

#[derive(Default)]
struct Files(HashMap<String, Option<Binary>>);

struct Binary {
    debug: Option<Loader>,
    /// By address. In a stripped file the nearest symbol is mostly another function's, so each
    /// comes with its extent.
    functions: Vec<(Range<u64>, String)>,
}

impl Binary {
    fn open(path: &str) -> Option<Self> {
        // Opening a pipe would block.
        let data = ReadCache::new(Path::new(path).is_file().then(|| File::open(path).ok())??);
        let file = object::File::parse(&data).ok()?;
        let symbols = file
            .symbols()
            .chain(file.dynamic_symbols())
            .filter(|symbol| symbol.kind() == SymbolKind::Text);
        let mut functions: Vec<_> = symbols
            .filter_map(|s| {
                Some((s.address()..s.address().checked_add(s.size())?, s.name().ok()?.to_owned()))
            })
            .filter(|(extent, _)| !extent.is_empty())
            .collect();
        functions.sort_by_key(|(extent, _)| extent.start);
        Some(Self { debug: Loader::new(path).ok(), functions })
    }

    fn function_at(&self, address: u64) -> Option<String> {
        let before = self.functions.partition_point(|(extent, _)| extent.start <= address);
        self.functions[..before]
            .last()
            .filter(|(extent, _)| extent.contains(&address))
            .map(|(_, name)| demangled(name))
    }
}

struct Frame {
    function: Option<String>,
    place: String,
}

impl Files {
    fn name(&mut self, event: Event) -> Event {
        let Body::StackSeen(seen) = event.body else { return event };
        let text = event.text();
        let located = text.lines().take(FRAMES_READ).filter_map(|line| {
            let (address, path) = line.split_once(' ')?;
            Some((u64::from_str_radix(address, 16).ok()?, path))
        });
        let is_system = |path| {
            ["libcuda.", "libcudart.", "libc.so", "libpthread."]
                .iter()
                .any(|l| file_name(path).starts_with(l))
        };
        let frames: Vec<_> = located
            .filter(|(_, path)| !is_system(path))
            .flat_map(|(at, path)| self.frames(at, path))
            .collect();
        // A static cudart is inside the program's own file, and only its names give it away.
        let own = frames
            .iter()
            .rposition(|frame| frame.function.as_deref().is_some_and(is_runtime))
            .map_or(0, |last| last + 1);
        let lines =
            frames[own..].iter().filter(|frame| frame.function.as_deref() != Some("_start"));
        let lines = lines.take(FRAMES_SHOWN).map(|Frame { function, place }| match function {
            Some(function) => format!("{function} ({place})").replace('\n', " ") + "\n",
            None => place.replace('\n', " ") + "\n",
        });
        Event {
            body: StackNamed { stack: seen.stack, reserved: 0 }.into(),
            data: String::from_iter(lines).into(),
            ..event
        }
    }

    /// More than one where functions were inlined.
    fn frames(&mut self, address: u64, path: &str) -> Vec<Frame> {
        let binary = self.0.entry(path.into()).or_insert_with(|| Binary::open(path)).as_ref();
        let in_file = || format!("{}+{address:#x}", file_name(path));
        let mut frames = Vec::new();
        if let Some(mut inlined) =
            binary.and_then(|binary| binary.debug.as_ref()?.find_frames(address).ok())
        {
            while let Ok(Some(frame)) = inlined.next() {
                let line = frame
                    .location
                    .and_then(|at| Some(format!("{}:{}", file_name(at.file?), at.line?)));
                let function =
                    frame.function.and_then(|function| Some(demangled(&function.raw_name().ok()?)));
                frames.push(Frame { function, place: line.unwrap_or_else(in_file) });
            }
        }
        if frames.is_empty() {
            frames.push(Frame {
                function: binary.and_then(|binary| binary.function_at(address)),
                place: in_file(),
            });
        }
        frames
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// `cudaMalloc` and cudart's hidden helpers, but not `cuda_step`.
fn is_runtime(function: &str) -> bool {
    let is_api =
        function.strip_prefix("cuda").is_some_and(|rest| rest.starts_with(char::is_uppercase));
    is_api
        || ["libcudart_static_", "__cudart", "cudart::", "cudarc::"]
            .iter()
            .any(|prefix| function.starts_with(prefix))
}

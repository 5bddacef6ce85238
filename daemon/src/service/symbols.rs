//! Names the frames of a stack, from the files that the process had loaded.
//!
//! Reading a large library's symbols can take seconds, in which rings would overflow, so it has
//! a thread of its own. The names go into the recording, which then needs none of those files.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use graphwarden_core::event::{Body, Event, StackId, StackNamed, ThreadId, ThreadStack};
use graphwarden_core::flight::{Remains, WaitCopy};
use graphwarden_core::recording::ProcessKey;

use super::binary::Binary;
use super::driver_call::{self, Location, Lookup};
use super::files::Files;
use super::frames::{self, Frame, file_name};
use super::imports;
use super::unwind::{Place, Unwinder};

/// Of one process, and of all.
const MAX_WAITING: [usize; 2] = [1024, 8192];
const MAX_BINARIES: usize = 64;
const FRAMES_READ: usize = 128;
/// Files are let go after this long without a job.
const KEEP_FILES: Duration = Duration::from_secs(2);

type Answer = (ProcessKey, Vec<Event>);

enum Job {
    /// A `StackSeen` event.
    Walked(Event),
    Fault(Box<Remains>),
    /// With the memory map.
    Waits(Vec<WaitCopy>, Vec<u8>),
}

pub struct Symbols {
    request_tx: Sender<(ProcessKey, Files, Job)>,
    answer_rx: Receiver<Answer>,
    /// Each process's files, and how many of its jobs have no answer yet.
    processes: HashMap<ProcessKey, (Files, usize)>,
    waiting: usize,
}

impl Symbols {
    pub fn start() -> io::Result<Self> {
        let (request_tx, request_rx) = crossbeam_channel::unbounded();
        let (answer_tx, answer_rx) = crossbeam_channel::unbounded();
        std::thread::Builder::new().name("symbols".into()).spawn(move || {
            while let Ok(first) = request_rx.recv() {
                let mut binaries = Binaries::default();
                let more = std::iter::from_fn(|| request_rx.recv_timeout(KEEP_FILES).ok());
                for (process, files, job) in std::iter::once(first).chain(more) {
                    // The collector may have stopped waiting.
                    let _ = answer_tx.send((process, binaries.answer(&files, job)));
                }
            }
        })?;
        Ok(Self { request_tx, answer_rx, processes: HashMap::new(), waiting: 0 })
    }

    pub fn admit(&mut self, process: ProcessKey, files: Files) {
        self.processes.insert(process, (files, 0));
    }

    pub fn ask(&mut self, process: ProcessKey, event: &Event) {
        self.queue(process, Job::Walked(event.clone()));
    }

    pub fn unwind(&mut self, process: ProcessKey, remains: Remains) {
        self.queue(process, Job::Fault(remains.into()));
    }

    pub fn unwind_waits(&mut self, process: ProcessKey, (waits, map): (Vec<WaitCopy>, Vec<u8>)) {
        self.queue(process, Job::Waits(waits, map));
    }

    /// Whether all of the process's stacks so far have been named.
    pub fn is_done_with(&self, process: ProcessKey) -> bool {
        self.processes.get(&process).is_none_or(|(_, own)| *own == 0)
    }

    /// A stack that finds no room stays without names.
    fn queue(&mut self, process: ProcessKey, job: Job) {
        if let Some((files, own)) = self.processes.get_mut(&process)
            && *own < MAX_WAITING[0]
            && self.waiting < MAX_WAITING[1]
            && self.request_tx.send((process, files.clone(), job)).is_ok()
        {
            *own += 1;
            self.waiting += 1;
        }
    }

    pub fn answer(&mut self, timeout: Duration) -> Option<Answer> {
        let answer = (self.waiting > 0).then(|| self.answer_rx.recv_timeout(timeout))?;
        match &answer {
            Ok((process, _)) => {
                self.waiting -= 1;
                self.processes.entry(*process).and_modify(|(_, own)| *own -= 1);
            }
            Err(error) if error.is_disconnected() => {
                self.waiting = 0;
                self.processes.values_mut().for_each(|(_, own)| *own = 0);
            }
            Err(_) => {}
        }
        answer.ok()
    }

    /// The processes that have stacks still to be named.
    pub fn waiting(&self) -> Vec<ProcessKey> {
        self.processes.iter().filter(|(_, (_, own))| *own > 0).map(|(key, _)| *key).collect()
    }

    /// Forgets a process, unless it has stacks still to be named. Says whether it did.
    pub fn dismiss(&mut self, process: ProcessKey) -> bool {
        self.is_done_with(process).then(|| self.processes.remove(&process)).is_some()
    }
}

/// By device and inode.
#[derive(Default)]
struct Binaries(HashMap<(u64, u64), Option<Binary>>);

impl Binaries {
    fn get(&mut self, files: &Files, path: &str) -> Option<(&Binary, File)> {
        let file = files.open(path)?;
        let identity = file.metadata().map(|found| (found.dev(), found.ino())).ok()?;
        if self.0.len() >= MAX_BINARIES && !self.0.contains_key(&identity) {
            self.0.clear();
        }
        Some((self.0.entry(identity).or_insert_with(|| Binary::read(&file)).as_ref()?, file))
    }

    fn answer(&mut self, files: &Files, job: Job) -> Vec<Event> {
        match job {
            Job::Walked(event) => {
                let Body::StackSeen(seen) = event.body else { return vec![event] };
                let place = |line: &str| {
                    let (address, path) = line.split_once(' ')?;
                    Some((u64::from_str_radix(address, 16).ok()?, path.to_owned()))
                };
                let places = Vec::from_iter(event.text().lines().filter_map(place));
                vec![Event {
                    time: event.time,
                    ..self.name(files, seen.stack, &places, &event.data)
                }]
            }
            Job::Fault(remains) => self.threads(files, &remains),
            Job::Waits(waits, map) => {
                let map = String::from_utf8_lossy(&map);
                let mut unwinder = Unwinder::new(&map, files, FRAMES_READ);
                let name = |it: &WaitCopy| {
                    self.name(files, it.id, &unwinder.of_copy(&it.copy), &it.python)
                };
                waits.iter().map(name).collect()
            }
        }
    }

    /// A `StackNamed` event. `lines` are those of a `StackSeen`, of which it takes Python's.
    fn name(&mut self, files: &Files, stack: StackId, places: &[Place], lines: &[u8]) -> Event {
        let lines = String::from_utf8_lossy(lines);
        let python =
            String::from_iter(lines.split_inclusive('\n').filter_map(|it| it.strip_prefix("py ")));
        let files_of =
            Vec::from_iter(places.iter().take(FRAMES_READ).map(|(_, path)| file_name(path)));
        let shown =
            if python.is_empty() { files_of.len() } else { frames::before_python(&files_of) };
        let native = places[..shown].iter();
        let all = native.flat_map(|(at, path)| self.frames(files, *at, path));
        let text = frames::text(&Vec::from_iter(all), stack == StackId::FAULT) + &python;
        Event::new(0, StackNamed { stack, reserved: 0 }, text.as_bytes())
    }

    /// Where each thread of a dead process was. Equal stacks are named once.
    fn threads(&mut self, files: &Files, remains: &Remains) -> Vec<Event> {
        let map = String::from_utf8_lossy(&remains.map);
        let mut unwinder = Unwinder::new(&map, files, FRAMES_READ);
        let places = unwinder.of_fault(remains);
        let mut events = vec![self.name(files, StackId::FAULT, &places, b"")];
        let location = driver_call::locate(&places, &mut (&mut *self, files));
        let (fault, left_out) = (&remains.fault, remains.left_out as u32);
        let own = ThreadStack { left_out, ..ThreadStack::default() };
        events.push(thread_event((fault.thread, &fault.thread_name), own, location));
        let mut known = HashMap::<Vec<Place>, (StackId, Location)>::new();
        for copy in &remains.others {
            let next = StackId(StackId::FIRST_OF_THREADS.0 + known.len() as u32);
            let (stack, location) =
                known.entry(unwinder.of_copy(copy)).or_insert_with_key(|places| {
                    events.push(self.name(files, next, places, b""));
                    (next, driver_call::locate(places, &mut (&mut *self, files)))
                });
            let followed = remains.call_names.get((copy.state.call as usize).wrapping_sub(1));
            let location = match followed {
                Some(call) => Location::Inside(String::from_utf8_lossy(call).into()),
                None if *location == Location::ShimsOwn => continue,
                None => location.clone(),
            };
            let payload = ThreadStack { stack: *stack, ..ThreadStack::default() };
            events.push(thread_event((copy.state.thread, &copy.state.name), payload, location));
        }
        events
    }

    /// More than one where functions were inlined.
    fn frames(&mut self, files: &Files, address: u64, path: &str) -> Vec<Frame> {
        let library = file_name(path);
        let bare =
            || Frame { library: library.into(), offset: address, symbol: None, source: None };
        if frames::is_system(library) {
            return vec![bare()];
        }
        let binary = self.get(files, path);
        let mut frames = Vec::new();
        if let Some(mut inlined) = binary.as_ref().and_then(|(binary, _)| {
            binary.debug.as_ref()?.find_frames(address).skip_all_loads().ok()
        }) {
            while let Ok(Some(frame)) = inlined.next() {
                let source = frame.location.and_then(|at| Some((at.file?.into(), at.line?)));
                let symbol =
                    frame.function.and_then(|function| Some(function.raw_name().ok()?.into()));
                frames.push(Frame { symbol, source, ..bare() });
            }
        }
        // Line tables alone give a function's last name only, and the symbol has its whole path.
        let outermost = frames.pop().unwrap_or_else(bare);
        let symbol = binary.and_then(|(binary, file)| binary.symbol_at(&file, address));
        let is_better = |symbol: &String| outermost.symbol.is_none() || frames::is_rust(symbol);
        let symbol = symbol.filter(is_better).or(outermost.symbol);
        frames.push(Frame { symbol, ..outermost });
        frames
    }
}

impl Lookup for (&mut Binaries, &Files) {
    fn symbol(&mut self, (address, path): &Place) -> Option<String> {
        let (binary, file) = self.0.get(self.1, path)?;
        binary.symbol_at(&file, *address)
    }

    fn import(&mut self, (address, path): &Place) -> Option<String> {
        // A place is a byte before the return address.
        imports::called_before(&self.1.open(path)?, address.wrapping_add(1))
    }
}

fn thread_event(
    (thread, name): (ThreadId, &[u8]),
    payload: ThreadStack,
    location: Location,
) -> Event {
    const LONGEST_CALL: usize = 128;
    let is_drivers = (location == Location::DriversOwn).into();
    let call = if let Location::Inside(call) = location { Some(call) } else { None };
    let payload = ThreadStack { in_driver: call.is_some().into(), is_drivers, ..payload };
    let call =
        call.iter().flat_map(|call| call.bytes()).take(LONGEST_CALL).filter(|&byte| byte != b' ');
    let data =
        call.chain(*b" ").chain(name.iter().copied().take_while(|&byte| byte != 0)).collect();
    Event { time: 0, thread, body: payload.into(), data }
}

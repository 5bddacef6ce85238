//! Writes slices, and each track ahead of its first.

use std::collections::HashMap;
use std::io::{self, Write};

use graphwarden_daemon::report::Label;
use prost::Message;

use super::proto::{self, Annotation, Packet, Process, Track, TrackEvent};
use crate::view::printable;

#[derive(Default)]
pub struct Slice {
    pub track: String,
    pub name: String,
    pub began: u64,
    /// `None` for an instant.
    pub ended: Option<u64>,
    pub notes: Vec<(&'static str, String)>,
}

pub struct Tracks<W> {
    /// The first error ends the writing.
    sink: io::Result<W>,
    /// By process and name, a track's id and the end of its latest slice. A process's own has no name.
    known: HashMap<(u32, Option<String>), (u64, u64)>,
}

impl<W: Write> Tracks<W> {
    pub fn new(sink: W) -> Self {
        Self { sink: Ok(sink), known: HashMap::new() }
    }

    fn write(&mut self, packet: Packet) {
        let bytes = proto::Trace { packet: Some(Packet { sequence: 1, ..packet }) }.encode_to_vec();
        if let Ok(Err(error)) = self.sink.as_mut().map(|sink| sink.write_all(&bytes)) {
            self.sink = Err(error);
        }
    }

    fn track(
        &mut self,
        key: (u32, Option<String>),
        describe: impl FnOnce() -> Track,
    ) -> &mut (u64, u64) {
        let uuid = self.known.len() as u64 + 1;
        if !self.known.contains_key(&key) {
            self.write(Packet { track: Some(Track { uuid, ..describe() }), ..Packet::default() });
        }
        self.known.entry(key).or_insert((uuid, 0))
    }

    pub fn add(&mut self, process: &Label, Slice { track, name, began, ended, notes }: Slice) {
        let (parent, _) = *self.track((process.id, None), || {
            let (pid, name) =
                (process.host_pid.unwrap_or(process.pid) as i32, printable(&process.to_string()));
            Track { process: Some(Process { pid, name }), ..Track::default() }
        });
        let describe = || Track { name: printable(&track), parent, ..Track::default() };
        let (track, free_from) = self.track((process.id, Some(track.clone())), describe);
        // Slices of one track must not overlap, and a capture counts as if it came just before its launch.
        let (track, began) = (*track, began.max(*free_from));
        let ended = ended.map(|ended| ended.max(began));
        *free_from = ended.unwrap_or(*free_from);
        let annotations = notes
            .into_iter()
            .map(|(name, value)| Annotation { name: name.into(), value: printable(&value) });
        let kind = if ended.is_some() { proto::SLICE_BEGIN } else { proto::INSTANT };
        let first =
            TrackEvent { annotations: annotations.collect(), kind, track, name: printable(&name) };
        let last = ended.map(|time| {
            (time, TrackEvent { kind: proto::SLICE_END, track, ..TrackEvent::default() })
        });
        for (time, event) in std::iter::once((began, first)).chain(last) {
            self.write(Packet { timestamp: Some(time), event: Some(event), ..Packet::default() });
        }
    }

    pub fn finish(self) -> io::Result<()> {
        self.sink?.flush()
    }
}

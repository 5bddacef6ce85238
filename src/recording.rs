//! The recording format: events in the order in which they were analysed.
//!
//! A file is a 12-byte header (magic, version) and then chunks, each with a 12-byte header
//! (process, length, CRC-32 of those two and the contents). An empty chunk ends the file, so
//! a reader can tell a finished recording from one cut off between chunks.

use std::io::{self, Read, Write};

use crate::event::Event;
use crate::wire::{Decoder, Frame};

const MAGIC: &[u8; 8] = b"GWARDREC";
pub const VERSION: u32 = 1;
/// Of the file, and of each chunk.
const HEADER_BYTES: u64 = 12;
/// A chunk is closed once it has this many bytes, which bounds what one bad byte can cost.
const CHUNK_TARGET: usize = 32 << 10;
const CHUNK_LIMIT: u32 = 1 << 20;

/// Numbers the processes of one recording or daemon. Unlike a pid it is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ProcessKey(pub u32);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is empty")]
    Empty,
    #[error("it is not a graphwarden recording")]
    Foreign,
    #[error(
        "it has format version {0}, and this graphwarden reads up to version {VERSION}; use a newer graphwarden"
    )]
    Newer(u32),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// How a recording ended. Every whole event before that point has been delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Whole,
    CutOff { at_byte: u64 },
    Damaged { at_byte: u64 },
}

fn checksum(process_and_length: &[u8], contents: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(process_and_length);
    hasher.update(contents);
    hasher.finalize()
}

pub struct Writer<W: Write> {
    sink: W,
    process: ProcessKey,
    chunk: Vec<u8>,
    written: u64,
}

impl<W: Write> Writer<W> {
    pub fn new(mut sink: W) -> io::Result<Self> {
        sink.write_all(&[MAGIC.as_slice(), &VERSION.to_le_bytes()].concat())?;
        Ok(Self { sink, process: ProcessKey(0), chunk: Vec::new(), written: HEADER_BYTES })
    }

    /// How long the recording would be if it were finished now.
    pub fn bytes(&self) -> u64 {
        self.written + self.chunk.len() as u64 + 2 * HEADER_BYTES
    }

    pub fn write(&mut self, process: ProcessKey, event: &Event) -> io::Result<()> {
        if process != self.process || self.chunk.len() >= CHUNK_TARGET {
            self.flush()?;
            self.process = process;
        }
        Frame::of(event).append_to(&mut self.chunk);
        Ok(())
    }

    /// Hands everything so far to the sink, where it outlives a killed writer.
    pub fn flush(&mut self) -> io::Result<()> {
        if self.chunk.is_empty() { Ok(()) } else { self.write_chunk() }
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.flush()?;
        self.write_chunk()?;
        self.sink.flush()?;
        Ok(self.sink)
    }

    fn write_chunk(&mut self) -> io::Result<()> {
        let mut bytes = [self.process.0, self.chunk.len() as u32].map(u32::to_le_bytes).concat();
        bytes.extend(checksum(&bytes, &self.chunk).to_le_bytes());
        bytes.append(&mut self.chunk);
        self.written += bytes.len() as u64;
        self.sink.write_all(&bytes)
    }
}

/// Whether a file that begins with these bytes is a recording, or all that was written of one.
pub fn is_one(start: &[u8]) -> bool {
    MAGIC.starts_with(&start[..start.len().min(MAGIC.len())])
}

/// Delivers every event of a recording, in memory that does not grow with its length.
pub fn read(
    mut source: impl Read,
    mut deliver: impl FnMut(ProcessKey, Event),
) -> Result<Ending, Error> {
    let mut offset = 0;
    let mut take = |len: u32, into: &mut Vec<u8>| -> io::Result<u64> {
        into.clear();
        offset += (&mut source).take(len.into()).read_to_end(into)? as u64;
        Ok(offset)
    };
    let (mut header, mut contents) = (Vec::new(), Vec::new());
    let fields = |header: &[u8]| -> Option<[u32; 3]> {
        Some(<[[u8; 4]; 3]>::try_from(header.as_chunks().0).ok()?.map(u32::from_le_bytes))
    };

    let mut chunk_start = take(12, &mut header)?;
    if header.is_empty() {
        return Err(Error::Empty);
    }
    if !is_one(&header) {
        return Err(Error::Foreign);
    }
    match fields(&header) {
        None => return Ok(Ending::CutOff { at_byte: chunk_start }),
        Some([.., 0]) => return Err(Error::Foreign),
        Some([.., version]) if version > VERSION => return Err(Error::Newer(version)),
        Some(_) => {}
    }
    loop {
        let at_byte = take(12, &mut header)?;
        let Some([process, len, expected]) = fields(&header) else {
            return Ok(Ending::CutOff { at_byte });
        };
        let damaged = Ending::Damaged { at_byte: chunk_start };
        if len > CHUNK_LIMIT {
            return Ok(damaged);
        }
        chunk_start = take(len, &mut contents)?;
        let cut = contents.len() < len as usize;
        if !cut && checksum(&header[..8], &contents) != expected {
            return Ok(damaged);
        }
        Decoder(&contents).for_each(|event| deliver(ProcessKey(process), event));
        if cut {
            return Ok(Ending::CutOff { at_byte: chunk_start });
        }
        if len == 0 {
            let trailing = take(1, &mut header)? > chunk_start;
            return Ok(if trailing {
                Ending::Damaged { at_byte: chunk_start }
            } else {
                Ending::Whole
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::{Tally, ThreadId};

    type Events = Vec<(ProcessKey, Event)>;

    fn sample() -> (Events, Vec<u8>) {
        let event = |n: u32| {
            let body = Tally { calls: n.into(), dropped: 0 }.into();
            (
                ProcessKey(n / 4),
                Event { time: n.into(), thread: ThreadId(n), body, data: Vec::new() },
            )
        };
        let events: Events = (0..10).map(event).collect();
        let mut writer = Writer::new(Vec::new()).unwrap();
        events.iter().for_each(|(process, event)| writer.write(*process, event).unwrap());
        (events, writer.finish().unwrap())
    }

    fn load(bytes: &[u8]) -> Result<(Events, Ending), Error> {
        let mut events = Vec::new();
        let ending = read(bytes, |process, event| events.push((process, event)))?;
        Ok((events, ending))
    }

    #[test]
    fn a_finished_recording_reads_back_whole() {
        let (events, bytes) = sample();
        assert_eq!(load(&bytes).unwrap(), (events, Ending::Whole));
    }

    #[test]
    fn a_cut_at_any_byte_is_noticed_and_keeps_the_whole_events() {
        let (events, bytes) = sample();
        // The file header, three chunk headers, and 32 bytes an event.
        let end_of = |n: usize| 12 + 12 * (n / 4 + 1) + 32 * (n + 1);
        for len in 1..bytes.len() {
            let kept = (0..events.len()).filter(|&n| end_of(n) <= len).count();
            let expected = (events[..kept].to_vec(), Ending::CutOff { at_byte: len as u64 });
            assert_eq!(load(&bytes[..len]).unwrap(), expected);
        }
    }

    #[test]
    fn a_changed_or_added_byte_never_reads_as_whole() {
        let (_, mut bytes) = sample();
        for at in 0..bytes.len() {
            bytes[at] ^= 0x10;
            assert!(!matches!(load(&bytes), Ok((_, Ending::Whole))), "byte {at}");
            bytes[at] ^= 0x10;
        }
        let at_byte = bytes.len() as u64;
        bytes.push(0);
        assert_eq!(load(&bytes).unwrap().1, Ending::Damaged { at_byte });
    }

    #[test]
    fn other_files_are_told_apart() {
        assert!(matches!(load(b""), Err(Error::Empty)));
        assert!(matches!(load(b"{\"schema\": 1}"), Err(Error::Foreign)));
        assert!(matches!(load(b"GWARDREC\x09\0\0\0"), Err(Error::Newer(9))));
    }
}

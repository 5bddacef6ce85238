//! Writes the recording: one file, or a series of them under a size limit.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use graphwarden_core::event::{Event, Gap, GapKind};
use graphwarden_core::recording::{self, ProcessKey, Writer};
use graphwarden_core::wire::{Frame, MAX_TEXT};

use crate::Analysis;

/// Each file takes this part of the limit.
const PIECES: u64 = 8;
pub const LEAST_LIMIT: u64 = 1 << 20;
/// Every start of the daemon begins a file, however short the last one was.
const MOST_FILES: usize = 100;
/// The most that one event and its chunk's header can add.
const LONGEST_EVENT: u64 = 2 * MAX_TEXT as u64;

pub struct Recorder {
    writer: Writer<File>,
    series: Option<Series>,
}

/// `FILE` is the newest, and `FILE.1`, `FILE.2` and so on are older and older.
struct Series {
    path: PathBuf,
    limit: u64,
    /// The processes that the present file knows, and the bytes left for introducing more.
    known: HashSet<ProcessKey>,
    allowance: u64,
}

impl Recorder {
    pub fn single(file: File) -> io::Result<Self> {
        Ok(Self { writer: Writer::new(file)?, series: None })
    }

    /// An earlier recording at `path` becomes part of the series. Any other file is left alone.
    pub fn series(path: &Path, limit: u64) -> io::Result<Self> {
        if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
            return Self::single(File::options().write(true).open(path)?);
        }
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let mut series = Series { path, limit, known: HashSet::new(), allowance: 0 };
        Ok(Self { writer: series.begin_file()?, series: Some(series) })
    }

    /// `analysis` has yet to be fed the event.
    pub fn write(
        &mut self,
        process: ProcessKey,
        event: &Event,
        analysis: &Analysis,
    ) -> io::Result<()> {
        if let Some(series) = &mut self.series {
            let needed =
                LONGEST_EVENT + if series.known.contains(&process) { 0 } else { series.allowance };
            if self.writer.bytes() + needed + LONGEST_EVENT > series.limit / PIECES {
                self.writer.flush()?;
                std::mem::replace(&mut self.writer, series.begin_file()?).finish()?;
            }
            if series.known.insert(process) && analysis.label(process).is_some() {
                series.introduce(&mut self.writer, process, analysis)?;
            }
        }
        self.writer.write(process, event)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }

    pub fn finish(self) -> io::Result<()> {
        self.writer.finish().map(drop)
    }
}

impl Series {
    fn name(&self, age: usize) -> PathBuf {
        let mut name = self.path.clone().into_os_string();
        if age > 0 {
            name.push(format!(".{age}"));
        }
        name.into()
    }

    /// The sizes of the files, the newest first.
    fn sizes(&self) -> io::Result<Vec<u64>> {
        let files = (0..)
            .map(|age| self.name(age))
            .map_while(|name| Some((fs::symlink_metadata(&name).ok()?, name)));
        let size = |(found, name): (fs::Metadata, PathBuf)| {
            let mut start = Vec::new();
            if found.is_file() {
                File::open(&name)?.take(8).read_to_end(&mut start)?;
            }
            let is_ours = found.is_file() && recording::is_one(&start);
            is_ours.then_some(found.len()).ok_or_else(|| {
                io::Error::other(format!(
                    "{} is there already, and is not a recording",
                    name.display()
                ))
            })
        };
        files.map(size).collect()
    }

    fn begin_file(&mut self) -> io::Result<Writer<File>> {
        let (mut sizes, piece) = (self.sizes()?, self.limit / PIECES);
        // The newest may still get its last few bytes.
        while sizes.len() >= MOST_FILES
            || sizes.iter().sum::<u64>() + piece + LONGEST_EVENT > self.limit
        {
            sizes.pop();
            fs::remove_file(self.name(sizes.len()))?;
        }
        (0..sizes.len())
            .rev()
            .try_for_each(|age| fs::rename(self.name(age), self.name(age + 1)))?;
        (self.known, self.allowance) = (HashSet::new(), piece / 4);
        Writer::new(File::options().write(true).create_new(true).mode(0o640).open(&self.path)?)
    }

    /// Lets the file be read by itself.
    fn introduce(
        &mut self,
        writer: &mut Writer<File>,
        process: ProcessKey,
        analysis: &Analysis,
    ) -> io::Result<()> {
        writer
            .write(process, &Event::new(0, Gap { kind: GapKind::CONTINUED, reserved: 0 }, b""))?;
        for event in analysis.introduction(process) {
            let Some(left) = self.allowance.checked_sub(8 * Frame::of(&event).words() as u64)
            else {
                break;
            };
            self.allowance = left;
            writer.write(process, &event)?;
        }
        Ok(())
    }
}

//! The functions and lines of one executable or library.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::rc::Rc;

use addr2line::Context;
use gimli::{Dwarf, EndianRcSlice};
use object::elf::{self, FileHeader64, SectionHeader64, Sym64};
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{LittleEndian, Object, ObjectSection, ReadCache, pod};

/// A file with more debug information gets function names without lines.
const MAX_DEBUG_BYTES: u64 = 512 << 20;
const LONGEST_NAME: u64 = 1 << 16;

type Section = EndianRcSlice<gimli::LittleEndian>;

/// In a stripped file the nearest symbol is mostly another function's, so each has its extent.
struct Function {
    extent: Range<u64>,
    /// In the file. C++ libraries have megabytes of names, of which a few are needed.
    name_offset: u64,
}

pub struct Binary {
    pub debug: Option<Context<Section>>,
    /// By address.
    functions: Vec<Function>,
}

impl Binary {
    pub fn read(source: &File) -> Option<Self> {
        let data = ReadCache::new(source);
        let sections = FileHeader64::parse(&data).ok()?.sections(LittleEndian, &data).ok()?;
        let has_lines = [".debug_line", ".zdebug_line"]
            .iter()
            .any(|name| sections.section_by_name(LittleEndian, name.as_bytes()).is_some());
        let debug = if has_lines { debug_information(source) } else { None };
        Some(Self { debug, functions: functions(source, sections.iter().as_slice())? })
    }

    /// `source` is the file that it was read from.
    pub fn symbol_at(&self, mut source: &File, address: u64) -> Option<String> {
        let before = self.functions.partition_point(|it| it.extent.start <= address);
        let function = self.functions[..before].last().filter(|it| it.extent.contains(&address))?;
        source.seek(SeekFrom::Start(function.name_offset)).ok()?;
        let mut name = Vec::new();
        BufReader::new(source.take(LONGEST_NAME)).read_until(0, &mut name).ok()?;
        name.pop_if(|last| *last == 0)?;
        String::from_utf8(name).ok()
    }
}

/// Reads the symbol tables a little at a time, since most of their entries are not kept.
fn functions(
    mut source: &File,
    sections: &[SectionHeader64<LittleEndian>],
) -> Option<Vec<Function>> {
    let mut functions = Vec::new();
    let of_type = |wanted| sections.iter().find(|it| it.sh_type(LittleEndian) == wanted);
    for table in [elf::SHT_SYMTAB, elf::SHT_DYNSYM].into_iter().filter_map(of_type) {
        let names = sections.get(table.sh_link(LittleEndian) as usize)?.sh_offset(LittleEndian);
        source.seek(SeekFrom::Start(table.sh_offset(LittleEndian))).ok()?;
        let mut entries = BufReader::new(source.take(table.sh_size(LittleEndian)));
        let mut symbol = Sym64::<LittleEndian>::default();
        while entries.read_exact(pod::bytes_of_mut(&mut symbol)).is_ok() {
            let start = symbol.st_value(LittleEndian);
            let extent = start..start.saturating_add(symbol.st_size(LittleEndian));
            if matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC) && !extent.is_empty()
            {
                let name_offset = names.saturating_add(symbol.st_name(LittleEndian).into());
                functions.push(Function { extent, name_offset });
            }
        }
    }
    // Of a function's names, the exported ones come first in the file.
    functions.sort_unstable_by_key(|it| (it.extent.start, it.name_offset));
    functions.dedup_by_key(|it| it.extent.start);
    Some(functions)
}

/// Copied, since reading a mapped file that is being replaced raises SIGBUS.
fn debug_information(source: &File) -> Option<Context<Section>> {
    let data = ReadCache::new(source);
    let file = object::File::parse(&data).ok()?;
    let mut room = MAX_DEBUG_BYTES;
    let dwarf = Dwarf::load(|id| {
        let is_needed = !matches!(id, gimli::SectionId::DebugLoc | gimli::SectionId::DebugLocLists);
        let mut bytes = Rc::default();
        if let Some(section) = file.section_by_name(id.name()).filter(|_| is_needed) {
            let range = section.compressed_file_range().map_err(drop)?;
            room = room.checked_sub(range.uncompressed_size.max(range.compressed_size)).ok_or(())?;
            let cache = ReadCache::new(source);
            bytes = range.data(&cache).and_then(|data| data.decompress()).map_err(drop)?.into();
        }
        Ok::<_, ()>(Section::new(bytes, gimli::LittleEndian))
    });
    Context::from_dwarf(dwarf.ok()?).ok()
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::meter;

    #[test]
    fn names_take_no_memory_until_they_are_asked_for() {
        let folder = tempfile::tempdir().unwrap();
        let name = |number: usize| format!("f{number}_{}", "x".repeat(5000));
        let code = (0..500).map(|it| format!("int {}(void) {{ return {it}; }}\n", name(it)));
        std::fs::write(folder.path().join("names.c"), String::from_iter(code)).unwrap();
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "names.c", "-o", "names.so"]).current_dir(&folder);
        assert!(compiler.status().unwrap().success());

        let (source, mut binary) = (File::open(folder.path().join("names.so")).unwrap(), None);
        let bytes = meter::growth(|| binary = Binary::read(&source));
        assert!(bytes < 100_000, "{bytes}");
        let binary = binary.unwrap();
        let Range { start, end } = binary.functions.last().unwrap().extent;
        assert_eq!(binary.symbol_at(&source, start), Some(name(499)));
        assert_eq!(binary.symbol_at(&source, end), None);
    }
}

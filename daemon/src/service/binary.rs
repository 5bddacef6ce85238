//! The functions and lines of one executable or library.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::rc::Rc;

use addr2line::Context;
use gimli::{Dwarf, EndianRcSlice, LittleEndian};
use object::read::elf::{ElfFile64, SectionHeader, Sym};
use object::{Endianness, Object, ObjectSection, ReadCache, ReadRef, elf};

/// A file with more debug information gets function names without lines.
const MAX_DEBUG_BYTES: u64 = 512 << 20;
const LONGEST_NAME: u64 = 1 << 16;

/// In a stripped file the nearest symbol is mostly another function's, so each has its extent.
struct Function {
    extent: Range<u64>,
    /// Its offset in the file. C++ libraries have megabytes of names, of which a few are needed.
    name: u64,
}

pub struct Binary {
    pub debug: Option<Context<EndianRcSlice<LittleEndian>>>,
    /// By address.
    functions: Vec<Function>,
}

impl Binary {
    pub fn read(source: &File) -> Option<Self> {
        let data = ReadCache::new(source);
        let file = ElfFile64::parse(&data).ok()?;
        Some(Self { functions: functions(&file), debug: debug_information(&file, source) })
    }

    /// `source` is the file that it was read from.
    pub fn symbol_at(&self, mut source: &File, address: u64) -> Option<String> {
        let before = self.functions.partition_point(|it| it.extent.start <= address);
        let function = self.functions[..before].last().filter(|it| it.extent.contains(&address))?;
        source.seek(SeekFrom::Start(function.name)).ok()?;
        let mut name = Vec::new();
        BufReader::new(source.take(LONGEST_NAME)).read_until(0, &mut name).ok()?;
        name.pop_if(|last| *last == 0)?;
        String::from_utf8(name).ok()
    }
}

fn functions<'a>(file: &ElfFile64<'a, Endianness, impl ReadRef<'a>>) -> Vec<Function> {
    let (endian, mut functions) = (file.endian(), Vec::new());
    for table in [file.elf_symbol_table(), file.elf_dynamic_symbol_table()] {
        let Ok(names) = file.elf_section_table().section(table.string_section()) else { continue };
        let code =
            table.iter().filter(|it| matches!(it.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC));
        functions.extend(code.filter_map(|symbol| {
            let start = symbol.st_value(endian);
            let extent = start..start.checked_add(symbol.st_size(endian))?;
            let name = names.sh_offset(endian).checked_add(symbol.st_name(endian).into())?;
            (!extent.is_empty()).then_some(Function { extent, name })
        }));
    }
    functions.sort_by_key(|it| it.extent.start);
    functions
}

/// Copied, since reading a mapped file that is being replaced raises SIGBUS.
fn debug_information<'a>(
    file: &impl Object<'a>,
    source: &File,
) -> Option<Context<EndianRcSlice<LittleEndian>>> {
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
        Ok::<_, ()>(EndianRcSlice::new(bytes, LittleEndian))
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

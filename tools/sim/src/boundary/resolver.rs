//! `cuGetProcAddress`, and the other calls that work before `cuInit`.

use std::collections::HashMap;
use std::ffi::CStr;
use std::sync::LazyLock;

use super::{Ptr, table};
use crate::settings::SETTINGS;
use crate::status::{self, Error, Res, require};

const PER_THREAD_DEFAULT_STREAM: u64 = 2;
/// The version that introduced per-thread default streams.
const PER_THREAD_SINCE: i32 = 7000;

/// The failures among `CUdriverProcAddressQueryResult`.
#[derive(Clone, Copy)]
enum Miss {
    NotFound = 1,
    VersionNotSufficient = 2,
}

/// One ABI of an entry point.
pub struct Export {
    /// The symbol without `_v2`, `_ptsz` and the like.
    name: &'static str,
    since: i32,
    per_thread: bool,
    address: usize,
}

impl Export {
    pub fn new(symbol: &'static str, since: i32, function: *const ()) -> Export {
        let per_thread = symbol.ends_with("_ptsz") || symbol.ends_with("_ptds");
        Export {
            name: symbol.split_once('_').map_or(symbol, |(name, _)| name),
            since: if per_thread { since.max(PER_THREAD_SINCE) } else { since },
            per_thread,
            address: function.expose_provenance(),
        }
    }
}

static EXPORTS: LazyLock<HashMap<&[u8], Vec<Export>>> = LazyLock::new(|| {
    let mut by_name = HashMap::<_, Vec<_>>::new();
    for export in
        table::exports().into_iter().filter(|export| export.since <= SETTINGS.driver_version)
    {
        by_name.entry(export.name.as_bytes()).or_default().push(export);
    }
    by_name
});

fn find(name: &[u8], version: i32, per_thread: bool) -> Result<usize, Miss> {
    let abis = EXPORTS.get(name).ok_or(Miss::NotFound)?.iter();
    abis.filter(|abi| abi.since <= version && (per_thread || !abi.per_thread))
        .max_by_key(|abi| (abi.since, abi.per_thread))
        .map(|abi| abi.address)
        .ok_or(Miss::VersionNotSufficient)
}

/// The CUDA 12 resolver, for which a miss is a success with a null pointer.
pub fn resolve(name: Ptr<u8>, out: Ptr<usize>, version: i32, flags: u64, status: Ptr<u32>) -> Res {
    out.write(0)?;
    require(version <= SETTINGS.driver_version && flags <= PER_THREAD_DEFAULT_STREAM)?;
    let found = find(&name.read_string()?, version, flags == PER_THREAD_DEFAULT_STREAM);
    status.write_if_given(found.map_or_else(|miss| miss as u32, |_| 0));
    out.write(found.unwrap_or(0))
}

/// The CUDA 11 resolver has no status, so a miss is an error.
pub fn resolve_v1(name: Ptr<u8>, out: Ptr<usize>, version: i32, flags: u64) -> Res {
    resolve(name, out, version, flags, Ptr::null())?;
    (out.read()? != 0).then_some(()).ok_or(Error::NotFound)
}

pub fn error_name(code: u32, out: Ptr<usize>) -> Res {
    write_text(status::describe(code).map(|(name, _)| name), out)
}

pub fn error_string(code: u32, out: Ptr<usize>) -> Res {
    write_text(status::describe(code).map(|(_, text)| text), out)
}

fn write_text(text: Option<&'static CStr>, out: Ptr<usize>) -> Res {
    out.write(text.map_or(0, |text| text.as_ptr().expose_provenance()))?;
    require(text.is_some())
}

//! `cuGetProcAddress` picks the ABI by version and flags.

use std::ffi::CStr;

use crate::support::*;

/// The call's result, the pointer, and the status.
fn resolve(name: &CStr, version: i32, flags: u64) -> (u32, Word, u32) {
    let (mut pointer, mut status) = (u64::MAX, 0u32);
    let result = call!(cuGetProcAddress_v2(
        name.as_ptr(),
        &raw mut pointer,
        version,
        flags,
        &raw mut status
    ));
    (result, pointer, status)
}

#[test]
fn the_pointer_is_the_exported_symbol_of_that_abi() {
    isolated(&[], || {
        let cases = [
            (c"cuGetProcAddress", 11080, 0, "cuGetProcAddress"),
            (c"cuGetProcAddress", 12000, 2, "cuGetProcAddress_v2"),
            (c"cuGraphLaunch", 12000, 1, "cuGraphLaunch"),
            (c"cuGraphLaunch", 12000, 2, "cuGraphLaunch_ptsz"),
            (c"cuCtxSynchronize", 12090, 0, "cuCtxSynchronize"),
            (c"cuCtxSynchronize", 13000, 2, "cuCtxSynchronize_v2"),
            (c"cuGraphAddDependencies", 12020, 0, "cuGraphAddDependencies"),
            (c"cuGraphAddDependencies", 12030, 0, "cuGraphAddDependencies_v2"),
            (c"cuMemcpyDtoH", 3020, 2, "cuMemcpyDtoH_v2"),
            (c"cuMemcpyDtoH", 7000, 2, "cuMemcpyDtoH_v2_ptds"),
            (c"cuStreamGetCaptureInfo", 12000, 2, "cuStreamGetCaptureInfo_v2_ptsz"),
            (c"cuLaunchHostFunc", 13000, 0, "cuLaunchHostFunc"),
        ];
        for (name, version, flags, export) in cases {
            assert_eq!(resolve(name, version, flags), (0, symbol(export), 0), "{export}");
        }
        let distinct: std::collections::HashSet<Word> =
            cases.iter().map(|case| symbol(case.3)).collect();
        assert_eq!(distinct.len(), cases.len());
        assert_eq!(call!(graphwardenSimulatedDriver()), 1);
    });
}

#[test]
fn a_miss_is_a_null_pointer_with_a_status() {
    isolated(&[], || {
        assert_eq!(resolve(c"cuNothing", 12000, 0), (0, NULL, 1));
        assert_eq!(resolve(c"cuMemAlloc_v2", 12000, 0), (0, NULL, 1));
        assert_eq!(resolve(c"cuMemAllocAsync", 11000, 0), (0, NULL, 2));
        assert_eq!(resolve(c"cuInit", 13010, 0).0, 1);
        assert_eq!(
            call!(cuGetProcAddress(c"cuNothing".as_ptr(), [NULL].as_mut_ptr(), 11030, 0)),
            500
        );
    });
}

#[test]
fn an_older_driver_lacks_newer_entry_points() {
    isolated(&[("DRIVER_VERSION", "12020")], || {
        assert_eq!(make!(cuDriverGetVersion()), 12020);
        assert_eq!(resolve(c"cuFuncGetParamInfo", 12020, 0), (0, NULL, 1));
        let function = Gpu::new().function(c"other");
        assert_eq!(call!(cuFuncGetName([NULL].as_mut_ptr(), function)), 801);
    });
}

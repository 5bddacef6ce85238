//! Contexts, modules, libraries and handles.

use crate::support::*;

#[test]
fn calls_need_initialisation_and_a_context() {
    isolated(&[("DEVICES", "2")], || {
        let mut out = [0u64; 8];
        assert_eq!(call!(cuDeviceGetCount(&raw mut out)), 3);
        ok!(cuGetErrorName(3, &raw mut out));
        assert_eq!(text(peek(out.as_ptr() as Word)), "CUDA_ERROR_NOT_INITIALIZED");
        ok!(cuInit(0));
        assert_eq!(make!(cuDeviceGetCount()), 2);
        ok!(cuDeviceGetName(&raw mut out, 64, 1));
        assert_eq!(text(out.as_ptr() as Word), "graphwarden simulated GPU");
        assert_eq!(call!(cuMemAlloc_v2(&raw mut out, 4)), 201);
        let [first, second] = [0, 1].map(|device| make!(cuCtxCreate_v2(0, device)));
        assert_eq!(make!(cuCtxGetDevice()), 1);
        ok!(cuCtxDestroy_v2(second));
        assert_eq!(make!(cuCtxGetCurrent()), first);
    });
}

#[test]
fn bad_handles_are_errors_and_handles_come_back() {
    with_gpu(|gpu| {
        let event = make!(cuEventCreate(0));
        ok!(cuEventDestroy_v2(event));
        for bad in [NULL, event, gpu.a, u64::MAX] {
            assert_eq!(call!(cuEventQuery(bad)), 400);
            assert_eq!(call!(cuGraphLaunch(bad, gpu.a)), 1);
            assert_eq!(call!(cuCtxPushCurrent_v2(bad)), 201);
        }
        assert_eq!(call!(cuStreamDestroy_v2(NULL)), 400);
        assert_eq!(call!(cuEventCreate(NULL, 0)), 1);
        assert_eq!(make!(cuEventCreate(0)), event);
    });
}

#[test]
fn a_reset_ends_everything_in_the_primary_context() {
    with_gpu(|gpu| {
        ok!(cuDevicePrimaryCtxReset_v2(0));
        assert_eq!(call!(cuCtxSynchronize()), 709);
        assert_eq!(make!(cuDevicePrimaryCtxRetain(0)), gpu.context);
        assert_eq!(call!(cuStreamQuery(gpu.a)), 400);
        assert_eq!(call!(cuMemFree_v2(gpu.one)), 1);
    });
}

#[test]
fn a_kernel_handle_launches_but_answers_only_kernel_queries() {
    with_gpu(|gpu| {
        let library = make!(cuLibraryLoadData(PTX.as_ptr(), NULL, NULL, 0, NULL, NULL, 0));
        let kernel = make!(cuLibraryGetKernel(library, c"other".as_ptr()));
        let (mut offset, mut size) = (0usize, 0usize);
        assert_eq!(call!(cuFuncGetParamInfo(kernel, 1, &raw mut offset, &raw mut size)), 400);
        assert_eq!(call!(cuFuncGetName(&raw mut size, kernel)), 400);
        ok!(cuKernelGetParamInfo(kernel, 1, &raw mut offset, &raw mut size));
        assert_eq!((offset, size), (8, 16));
        assert_eq!(call!(cuKernelGetParamInfo(kernel, 2, &raw mut offset, &raw mut size)), 1);
        assert_eq!(text(make!(cuFuncGetName(make!(cuKernelGetFunction(kernel))))), "other");

        let copy = make!(cuLibraryGetKernel(library, c"gw_copy".as_ptr()));
        let (buffer, length) = ([gpu.two, gpu.out, 1], 20usize);
        let extra = [1, buffer.as_ptr() as u64, 2, &raw const length as u64, 0];
        ok!(cuLaunchKernel(copy, 1, 1, 1, 1, 1, 1, 0, gpu.a, NULL, extra.as_ptr()));
        assert_eq!(read(gpu.out), 2);
        assert_eq!(
            call!(cuLaunchKernel(copy, 0, 1, 1, 1, 1, 1, 0, gpu.a, NULL, extra.as_ptr())),
            1
        );
    });
}

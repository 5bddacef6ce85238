//! Launches, copies and memsets.

use graphwarden_core::hash::Geometry;

use super::given;
use crate::cuda::arguments::PointerList;
use crate::cuda::{HostFunction, StreamCallback, *};
use crate::intercept::callback;
use crate::intercept::calls::copy::Blocking::{No, Yes};
use crate::intercept::calls::launch::LaunchKind;
use crate::intercept::calls::steady::{DeviceCopy, GraphLaunch, KernelLaunch};
use crate::intercept::calls::{copy, launch};
use crate::intercept::table::hooks;

/// What a `_v2` copy without a stream parameter runs on.
const DEFAULT: StreamHandle = StreamHandle(0);

hooks! { LAUNCHES, launch, call, real;
    [cuLaunchKernel, cuLaunchKernel_ptsz](
        function: FunctionHandle, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared_bytes: u32,
        stream: StreamHandle, parameters: PointerList, extra: PointerList
    ) => {
        let geometry = Geometry { grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes };
        Some(KernelLaunch { stream, node: KernelNodeV1 { function, geometry, parameters, extra }, kind: LaunchKind::Plain })
    };
    [cuLaunchKernelEx, cuLaunchKernelEx_ptsz](
        config: Option<&LaunchConfig>, function: FunctionHandle, parameters: PointerList, extra: PointerList
    ) => config.map(|config| {
        let node = KernelNodeV1 { function, geometry: config.geometry, parameters, extra };
        KernelLaunch { stream: config.stream, node, kind: LaunchKind::Configured(config) }
    });
    [cuGraphLaunch, cuGraphLaunch_ptsz](exec: ExecHandle, stream: StreamHandle) => Some(GraphLaunch { exec, stream });
    [cuMemcpyDtoDAsync_v2, cuMemcpyDtoDAsync_v2_ptsz](to: u64, from: u64, bytes: u64, stream: StreamHandle) =>
        Some(DeviceCopy { to, from, bytes, stream });
}

hooks! { OTHER_LAUNCHES, Work, call, real;
    [cuLaunchCooperativeKernel, cuLaunchCooperativeKernel_ptsz](
        function: FunctionHandle, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared_bytes: u32,
        stream: StreamHandle, parameters: PointerList
    ) => {
        let geometry = Geometry { grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes };
        launch::kernel(call, stream, &KernelNodeV1 { function, geometry, parameters, ..Default::default() }, LaunchKind::Cooperative)
    };
    [cuLaunchHostFunc, cuLaunchHostFunc_ptsz](stream: StreamHandle, function: Option<HostFunction>, data: Opaque) =>
        callback::enqueue(call, stream, function, data, |function, data| real(stream, function, data));
    [cuLaunchHostFunc_v2, cuLaunchHostFunc_v2_ptsz](
        stream: StreamHandle, function: Option<HostFunction>, data: Opaque, mode: u32
    ) => callback::enqueue(call, stream, function, data, |function, data| real(stream, function, data, mode));
    [cuStreamAddCallback, cuStreamAddCallback_ptsz](
        stream: StreamHandle, function: Option<StreamCallback>, data: Opaque, flags: u32
    ) => callback::enqueue(call, stream, function, data, |function, data| real(stream, function, data, flags));
}

hooks! { COPIES, Work, call, real;
    [cuMemcpy, cuMemcpy_ptds](to: u64, from: u64, bytes: u64) =>
        copy::one(call, DEFAULT, Yes, Transfer::linear(Side::either(to), Side::either(from), bytes));
    [cuMemcpyAsync, cuMemcpyAsync_ptsz](to: u64, from: u64, bytes: u64, stream: StreamHandle) =>
        copy::one(call, stream, No, Transfer::linear(Side::either(to), Side::either(from), bytes));
    [cuMemcpyWithAttributesAsync, cuMemcpyWithAttributesAsync_ptsz](
        to: u64, from: u64, bytes: u64, attributes: Opaque, stream: StreamHandle
    ) => copy::one(call, stream, No, Transfer::linear(Side::either(to), Side::either(from), bytes));
    [cuMemcpyHtoD_v2, cuMemcpyHtoD_v2_ptds](to: u64, from: u64, bytes: u64) =>
        copy::one(call, DEFAULT, Yes, Transfer::linear(Side::device(to), Side::host(from), bytes));
    [cuMemcpyHtoDAsync_v2, cuMemcpyHtoDAsync_v2_ptsz](to: u64, from: u64, bytes: u64, stream: StreamHandle) =>
        copy::one(call, stream, No, Transfer::linear(Side::device(to), Side::host(from), bytes));
    [cuMemcpyDtoH_v2, cuMemcpyDtoH_v2_ptds](to: u64, from: u64, bytes: u64) =>
        copy::one(call, DEFAULT, Yes, Transfer::linear(Side::host(to), Side::device(from), bytes));
    [cuMemcpyDtoHAsync_v2, cuMemcpyDtoHAsync_v2_ptsz](to: u64, from: u64, bytes: u64, stream: StreamHandle) =>
        copy::one(call, stream, No, Transfer::linear(Side::host(to), Side::device(from), bytes));
    [cuMemcpyDtoD_v2, cuMemcpyDtoD_v2_ptds](to: u64, from: u64, bytes: u64) =>
        copy::one(call, DEFAULT, Yes, Transfer::linear(Side::device(to), Side::device(from), bytes));
    [cuMemcpyPeer, cuMemcpyPeer_ptds](
        to: u64, to_context: ContextHandle, from: u64, from_context: ContextHandle, bytes: u64
    ) => copy::between_peers(call, [to_context, from_context], Transfer::linear(Side::device(to), Side::device(from), bytes));
    [cuMemcpyPeerAsync, cuMemcpyPeerAsync_ptsz](
        to: u64, to_context: Opaque, from: u64, from_context: Opaque, bytes: u64, stream: StreamHandle
    ) => copy::one(call, stream, No, Transfer::linear(Side::device(to), Side::device(from), bytes));
    [cuMemcpy2D_v2, cuMemcpy2D_v2_ptds, cuMemcpy2DUnaligned_v2, cuMemcpy2DUnaligned_v2_ptds](what: Option<&Copy2D>) =>
        copy::one(call, DEFAULT, Yes, given(what)?.transfer());
    [cuMemcpy2DAsync_v2, cuMemcpy2DAsync_v2_ptsz](what: Option<&Copy2D>, stream: StreamHandle) =>
        copy::one(call, stream, No, given(what)?.transfer());
    [cuMemcpy3D_v2, cuMemcpy3D_v2_ptds](what: Option<&Copy3D>) => copy::one(call, DEFAULT, Yes, given(what)?.transfer());
    [cuMemcpy3DPeer, cuMemcpy3DPeer_ptds](what: Option<&Copy3D>) =>
        copy::between_peers(call, given(what)?.contexts(), given(what)?.transfer());
    [cuMemcpy3DAsync_v2, cuMemcpy3DAsync_v2_ptsz, cuMemcpy3DPeerAsync, cuMemcpy3DPeerAsync_ptsz](
        what: Option<&Copy3D>, stream: StreamHandle
    ) => copy::one(call, stream, No, given(what)?.transfer());
    [cuMemcpyBatchAsync, cuMemcpyBatchAsync_ptsz](
        to: Array<u64>, from: Array<u64>, sizes: Opaque, count: usize, attributes: Opaque, indices: Opaque,
        attribute_count: usize, failed: Opaque, stream: StreamHandle
    ) => {
        // SAFETY: `count` is the length of both.
        let ends = unsafe { [to.slice(count), from.slice(count)] };
        copy::batch(call, stream, ends)
    };
    [cuMemcpyBatchAsync_v2, cuMemcpyBatchAsync_v2_ptsz](
        to: Array<u64>, from: Array<u64>, sizes: Opaque, count: usize, attributes: Opaque, indices: Opaque,
        attribute_count: usize, stream: StreamHandle
    ) => {
        // SAFETY: `count` is the length of both.
        let ends = unsafe { [to.slice(count), from.slice(count)] };
        copy::batch(call, stream, ends)
    };

    [cuMemsetD8_v2, cuMemsetD8_v2_ptds](to: u64, value: u8, count: u64) =>
        copy::memset(call, DEFAULT, to, value, [0, count, 1]);
    [cuMemsetD16_v2, cuMemsetD16_v2_ptds](to: u64, value: u16, count: u64) =>
        copy::memset(call, DEFAULT, to, value, [0, count, 1]);
    [cuMemsetD32_v2, cuMemsetD32_v2_ptds](to: u64, value: u32, count: u64) =>
        copy::memset(call, DEFAULT, to, value, [0, count, 1]);
    [cuMemsetD8Async, cuMemsetD8Async_ptsz](to: u64, value: u8, count: u64, stream: StreamHandle) =>
        copy::linear_memset(call, stream, to, value, count);
    [cuMemsetD16Async, cuMemsetD16Async_ptsz](to: u64, value: u16, count: u64, stream: StreamHandle) =>
        copy::linear_memset(call, stream, to, value, count);
    [cuMemsetD32Async, cuMemsetD32Async_ptsz](to: u64, value: u32, count: u64, stream: StreamHandle) =>
        copy::linear_memset(call, stream, to, value, count);
    [cuMemsetD2D8_v2, cuMemsetD2D8_v2_ptds](to: u64, pitch: u64, value: u8, width: u64, height: u64) =>
        copy::memset(call, DEFAULT, to, value, [pitch, width, height]);
    [cuMemsetD2D16_v2, cuMemsetD2D16_v2_ptds](to: u64, pitch: u64, value: u16, width: u64, height: u64) =>
        copy::memset(call, DEFAULT, to, value, [pitch, width, height]);
    [cuMemsetD2D32_v2, cuMemsetD2D32_v2_ptds](to: u64, pitch: u64, value: u32, width: u64, height: u64) =>
        copy::memset(call, DEFAULT, to, value, [pitch, width, height]);
    [cuMemsetD2D8Async, cuMemsetD2D8Async_ptsz](
        to: u64, pitch: u64, value: u8, width: u64, height: u64, stream: StreamHandle
    ) => copy::memset(call, stream, to, value, [pitch, width, height]);
    [cuMemsetD2D16Async, cuMemsetD2D16Async_ptsz](
        to: u64, pitch: u64, value: u16, width: u64, height: u64, stream: StreamHandle
    ) => copy::memset(call, stream, to, value, [pitch, width, height]);
    [cuMemsetD2D32Async, cuMemsetD2D32Async_ptsz](
        to: u64, pitch: u64, value: u32, width: u64, height: u64, stream: StreamHandle
    ) => copy::memset(call, stream, to, value, [pitch, width, height]);
}

//! Events, waits and the other operations that make order.

use graphwarden_core::event::WaitCall;

use crate::cuda::real::Bypass;
use crate::cuda::{driver, *};
use crate::intercept::calls::{exec, pass, wait};
use crate::intercept::table::hooks;

hooks! { ORDER, Other, call, real;
    [cuEventRecord, cuEventRecord_ptsz](event: EventHandle, stream: StreamHandle) => wait::record(call, event, stream, 0);
    [cuEventRecordWithFlags, cuEventRecordWithFlags_ptsz](event: EventHandle, stream: StreamHandle, flags: u32) =>
        wait::record(call, event, stream, flags);
    [cuStreamWaitEvent, cuStreamWaitEvent_ptsz](stream: StreamHandle, event: EventHandle, flags: u32) =>
        wait::stream_for_event(call, stream, event);
    [cuCtxRecordEvent](context: ContextHandle, event: EventHandle) => wait::record_all(call, context, event);
    [cuGreenCtxRecordEvent](green: ContextHandle, event: EventHandle) =>
        wait::record_all(call, driver::context_of_green(green).ok_or(Bypass::Refused)?, event);
    [cuCtxWaitEvent](context: ContextHandle, event: EventHandle) => wait::all_for_event(call, context, event);
    [cuGreenCtxWaitEvent](green: ContextHandle, event: EventHandle) =>
        wait::all_for_event(call, driver::context_of_green(green).ok_or(Bypass::Refused)?, event);
    [cuStreamWaitValue32, cuStreamWaitValue32_ptsz, cuStreamWaitValue32_v2, cuStreamWaitValue32_v2_ptsz](
        stream: StreamHandle, address: u64, value: u32, flags: u32
    ) => wait::for_value(call, stream, address);
    [cuStreamWaitValue64, cuStreamWaitValue64_ptsz, cuStreamWaitValue64_v2, cuStreamWaitValue64_v2_ptsz](
        stream: StreamHandle, address: u64, value: u64, flags: u32
    ) => wait::for_value(call, stream, address);
    [cuSignalExternalSemaphoresAsync, cuSignalExternalSemaphoresAsync_ptsz](
        semaphores: Opaque, parameters: Opaque, count: u32, stream: StreamHandle
    ) => wait::other_work(call, stream);
    [cuGraphUpload, cuGraphUpload_ptsz](exec: ExecHandle, stream: StreamHandle) => exec::upload(call, exec, stream);
    [cuStreamAttachMemAsync, cuStreamAttachMemAsync_ptsz](stream: StreamHandle, address: u64, bytes: u64, flags: u32) =>
        wait::other_work(call, stream);
    [cuMemPrefetchAsync, cuMemPrefetchAsync_ptsz](address: u64, bytes: u64, device: Device, stream: StreamHandle) =>
        wait::prefetch(call, stream, bytes);
    [cuMemPrefetchAsync_v2, cuMemPrefetchAsync_v2_ptsz](
        address: u64, bytes: u64, location: Location, flags: u32, stream: StreamHandle
    ) => wait::prefetch(call, stream, bytes);
    [cuStreamWriteValue32, cuStreamWriteValue32_ptsz, cuStreamWriteValue32_v2, cuStreamWriteValue32_v2_ptsz](
        stream: StreamHandle, address: u64, value: u32, flags: u32
    ) => wait::write_value(call, stream, address);
    [cuStreamWriteValue64, cuStreamWriteValue64_ptsz, cuStreamWriteValue64_v2, cuStreamWriteValue64_v2_ptsz](
        stream: StreamHandle, address: u64, value: u64, flags: u32
    ) => wait::write_value(call, stream, address);
    [cuStreamBatchMemOp, cuStreamBatchMemOp_ptsz, cuStreamBatchMemOp_v2, cuStreamBatchMemOp_v2_ptsz](
        stream: StreamHandle, count: u32, operations: Opaque, flags: u32
    ) => wait::opaque(call, stream);
    [cuWaitExternalSemaphoresAsync, cuWaitExternalSemaphoresAsync_ptsz](
        semaphores: Opaque, parameters: Opaque, count: u32, stream: StreamHandle
    ) => wait::opaque(call, stream);
}

hooks! { HOST_WAITS, Forbidden, call, real;
    [cuStreamSynchronize, cuStreamSynchronize_ptsz](stream: StreamHandle) =>
        wait::host_for_stream(call, stream, WaitCall::STREAM);
    [cuStreamQuery, cuStreamQuery_ptsz](stream: StreamHandle) => wait::host_for_stream(call, stream, WaitCall::QUERY);
    [cuEventSynchronize](event: EventHandle) => wait::host_for_event(call, event, WaitCall::EVENT);
    [cuEventQuery](event: EventHandle) => wait::host_for_event(call, event, WaitCall::QUERY);
}

hooks! { TIMINGS, Doubtful, call, real;
    [cuEventElapsedTime, cuEventElapsedTime_v2](time: Opaque, start: EventHandle, end: EventHandle) => pass(call);
}

hooks! { DEVICE_WAITS, DeviceWait, call, real;
    [cuCtxSynchronize]() => wait::host_for_context(call, ContextHandle::default());
    [cuCtxSynchronize_v2](context: ContextHandle) => wait::host_for_context(call, context);
}

//! The calls that make and end memory, modules and other objects.

use graphwarden_core::event::MemoryKind;

use crate::cuda::real::Bypass;
use crate::cuda::{driver, *};
use crate::intercept::calls::{allocate, graph, lifetime, pass};
use crate::intercept::table::hooks;
use crate::state::kernel::modules::Part;

hooks! { ALLOCATIONS, Forbidden, call, real;
    [cuMemAllocAsync, cuMemAllocAsync_ptsz](address: Out<u64>, bytes: u64, stream: StreamHandle) =>
        allocate::on_stream(call, address, bytes, None, stream);
    [cuMemAllocFromPoolAsync, cuMemAllocFromPoolAsync_ptsz](
        address: Out<u64>, bytes: u64, pool: Opaque, stream: StreamHandle
    ) => allocate::on_stream(call, address, bytes, Some(PoolHandle(pool.addr() as u64)), stream);
    [cuMemAlloc_v2](address: Out<u64>, bytes: u64) =>
        allocate::at_once(call, MemoryKind::PLAIN, || Some((address.get()?, bytes)));
    [cuMemAllocPitch_v2](address: Out<u64>, pitch: Out<u64>, width: u64, height: u64, element_bytes: u32) =>
        allocate::at_once(call, MemoryKind::PLAIN, || Some((address.get()?, pitch.get()?.checked_mul(height)?)));
    [cuMemAllocManaged](address: Out<u64>, bytes: u64, flags: u32) =>
        allocate::at_once(call, MemoryKind::MANAGED, || Some((address.get()?, bytes)));
    [cuMemAllocHost_v2](address: Out<u64>, bytes: u64) =>
        allocate::at_once(call, MemoryKind::PINNED, || Some((address.get()?, bytes)));
    [cuMemHostAlloc](address: Out<u64>, bytes: u64, flags: u32) =>
        allocate::at_once(call, MemoryKind::PINNED, || Some((address.get()?, bytes)));
}

hooks! { SETUP, Doubtful, call, real;
    [cuMemHostRegister, cuMemHostRegister_v2](address: u64, bytes: u64, flags: u32) =>
        allocate::at_once(call, MemoryKind::REGISTERED, || Some((address, bytes)));
    [cuMemMap](address: u64, bytes: u64, offset: u64, memory: u64, flags: u64) =>
        allocate::at_once(call, MemoryKind::MAPPED, || Some((address, bytes)));
    [cuIpcOpenEventHandle](event: Out<EventHandle>, shared: IpcHandle) => lifetime::share_event(call, || event.get());
    [cuIpcGetEventHandle](shared: Opaque, event: EventHandle) => lifetime::share_event(call, || Some(event));
    [cuIpcOpenMemHandle, cuIpcOpenMemHandle_v2](address: Out<u64>, shared: IpcHandle, flags: u32) =>
        allocate::import(call, address);
    [cuMemPoolImportPointer](address: Out<u64>, pool: Opaque, shared: Opaque) => allocate::import(call, address);
    [cuMemCreate](memory: Opaque, bytes: u64, properties: Opaque, flags: u64) => allocate::physical(call);
    [cuMemSetAccess](address: u64, bytes: u64, access: Opaque, count: usize) => pass(call);
    [cuMemPoolCreate, cuArrayCreate_v2, cuArray3DCreate_v2](created: Opaque, description: Opaque) => pass(call);
    [cuModuleLoad, cuModuleLoadData, cuModuleLoadFatBinary](module: Opaque, source: Opaque) => pass(call);
    [cuModuleLoadDataEx](module: Opaque, image: Opaque, count: u32, options: Opaque, values: Opaque) => pass(call);
    [cuLibraryLoadData, cuLibraryLoadFromFile](
        library: Opaque, source: Opaque, jit_options: Opaque, jit_values: Opaque, jit_count: u32,
        options: Opaque, values: Opaque, count: u32
    ) => pass(call);
    [cuCtxSetLimit](limit: u32, value: usize) => pass(call);
}

hooks! { POSTPONABLE, Postponable, call, real;
    [cuMemFree_v2, cuMemFreeHost](address: u64) => allocate::free(call, address);
    [cuGraphExecDestroy](exec: ExecHandle) => lifetime::destroy_exec(call, exec);
    [cuModuleUnload](module: ModuleHandle) => lifetime::unload(call, module);
}

hooks! { FREES, Free, call, real;
    [cuMemFreeAsync, cuMemFreeAsync_ptsz](address: u64, stream: StreamHandle) =>
        allocate::free_on_stream(call, address, stream);
}

hooks! { DESTROYS, Destroy, call, real;
    [cuMemHostUnregister](address: u64) => allocate::free(call, address);
    [cuMemUnmap](address: u64, bytes: u64) => allocate::unmap(call, address, bytes);
    [cuEventDestroy, cuEventDestroy_v2](event: EventHandle) => lifetime::destroy_event(call, event);
    [cuStreamDestroy, cuStreamDestroy_v2](stream: StreamHandle) => lifetime::destroy_stream(call, stream);
    [cuGraphDestroy](destroyed: GraphHandle) => graph::destroy(call, destroyed);
    [cuLibraryUnload](library: ModuleHandle) => lifetime::unload(call, library);
    [cuMemRelease](memory: Opaque) => pass(call);
    [cuIpcCloseMemHandle](address: u64) => allocate::close_import(call, address);
    [cuMemPoolDestroy, cuArrayDestroy](destroyed: Opaque) => pass(call);
    [cuMemPoolTrimTo](pool: Opaque, bytes: u64) => pass(call);
    [cuDeviceGraphMemTrim](device: Device) => pass(call);
}

hooks! { CONTEXTS, Other, call, real;
    [cuCtxDestroy, cuCtxDestroy_v2](context: ContextHandle) => lifetime::destroy_context(call, context);
    [cuCtxAttach](context: Out<ContextHandle>, flags: u32) => lifetime::attach_context(call, context);
    [cuCtxDetach](context: ContextHandle) => lifetime::detach_context(call, context);
    [cuCtxFromGreenCtx](context: Out<ContextHandle>, green: ContextHandle) => lifetime::convert_green(call, context);
    [cuGreenCtxDestroy](green: ContextHandle) => lifetime::destroy_context(call, driver::context_of_green(green).ok_or(Bypass::Refused)?);
    [cuLibraryGetKernel](kernel: Out<FunctionHandle>, library: ModuleHandle, name: Opaque) =>
        lifetime::look_into_library(call, library, || kernel.get().map(Part::Kernel));
    [cuLibraryGetModule](module: Out<ModuleHandle>, library: ModuleHandle) =>
        lifetime::look_into_library(call, library, || module.get().map(Part::Module));
    [cuLibraryEnumerateKernels](kernels: Array<FunctionHandle>, count: u32, library: ModuleHandle) =>
        // SAFETY: `count` is its length.
        lifetime::look_into_library(call, library, || unsafe { kernels.slice(count as usize) }.iter().copied().map(Part::Kernel));
    [cuDevicePrimaryCtxRetain](context: Out<ContextHandle>, device: Device) =>
        lifetime::retain_primary(call, context, device);
    [cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease_v2](device: Device) => lifetime::release_primary(call, device);
    [cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset_v2](device: Device) => lifetime::reset_primary(call, device);
}

hooks! { FUNCTIONS, raw, call, real;
    [cuKernelGetFunction](function: Out<FunctionHandle>, kernel: FunctionHandle) =>
        lifetime::got_function(real(function, kernel), function, kernel);
}

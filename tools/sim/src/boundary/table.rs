//! Every entry point: its symbols, the driver version that introduced this ABI, and what it does.

use super::layout::*;
use super::resolver::{self, Export};
use super::{Ptr, entry_points};
use crate::call::{self, Call};
use crate::capture::CaptureInfo;
use crate::device::{self, Device};
use crate::graph::{Dependencies, Direction, NodeSpec};
use crate::handle::*;
use crate::launch::Options;
use crate::memory::Mode::{Async, Synchronous};
use crate::memory::{Address, GRANULARITY, Kind};
use crate::module::read_file;
use crate::settings::SETTINGS;
use crate::state::Id;
use crate::status::{Error, require};
use crate::stream::GREATEST_PRIORITY;
use crate::{green, log};

const HOST: MemoryType = MemoryType::HOST;
const DEVICE: MemoryType = MemoryType::DEVICE;
const UNIFIED: MemoryType = MemoryType::UNIFIED;

/// An argument that changes nothing here. Those that come last are left out of the rows.
type Ignored = usize;

entry_points! {
before_init {
    cuInit @ 2000 (flags: u32) => call::init(flags);
    cuDriverGetVersion @ 2020 (out: Ptr<i32>) => out.write(SETTINGS.driver_version);
    cuGetErrorName @ 6000 (code: u32, out: Ptr<usize>) => resolver::error_name(code, out);
    cuGetErrorString @ 6000 (code: u32, out: Ptr<usize>) => resolver::error_string(code, out);
    cuGetExportTable @ 3000 () => Err(Error::NotSupported);
    cuGetProcAddress @ 11030 (name: Ptr<u8>, out: Ptr<usize>, version: i32, flags: u64) => resolver::resolve_v1(name, out, version, flags);
    cuGetProcAddress_v2 @ 12000 (name: Ptr<u8>, out: Ptr<usize>, version: i32, flags: u64, status: Ptr<u32>) => resolver::resolve(name, out, version, flags, status);
    cuLogsRegisterCallback @ 12090 (callback: Option<LogCallback>, data: usize, out: Ptr<LogListener>) => log::register(callback, data, out);
    cuLogsUnregisterCallback @ 12090 (listener: LogListener) => log::unregister(listener);
    cuLogsCurrent @ 12090 (out: Ptr<u32>, flags: u32) => log::current(out, flags);
    cuLogsDumpToFile @ 12090 (iterator: Ptr<u32>, path: Ptr<u8>, flags: u32) => log::dump_to_file(iterator, path, flags);
    cuLogsDumpToMemory @ 12090 (iterator: Ptr<u32>, buffer: Ptr<u8>, size: Ptr<usize>, flags: u32) => log::dump_to_memory(iterator, buffer, size, flags);
}
|sim| {
    // Devices
    cuDeviceGetCount @ 2000 (out: Ptr<i32>) => out.write(sim.devices.len() as i32);
    cuDeviceGet @ 2000 (out: Ptr<Device>, device: Device) => sim.device(device).and_then(|_| out.write(device));
    cuDeviceGetName @ 2000 (out: Ptr<u8>, capacity: i32, device: Device) => sim.device_name(out, capacity, device);
    cuDeviceGetUuid @ 9020 (out: Ptr<[u8; 16]>, device: Device) => out.write(sim.device_uuid(device)?);
    cuDeviceGetUuid_v2 @ 11040 (out: Ptr<[u8; 16]>, device: Device) => out.write(sim.device_uuid(device)?);
    cuDeviceTotalMem_v2 @ 3020 (out: Ptr<usize>, device: Device) => sim.device(device).and_then(|_| out.write(device::MEMORY_BYTES));
    cuDeviceGetAttribute @ 2000 (out: Ptr<i32>, attribute: u32, device: Device) => out.write(sim.device_attribute(attribute, device)?);
    cuDeviceComputeCapability @ 2000 (major: Ptr<i32>, minor: Ptr<i32>, device: Device) => major.write(sim.device_attribute(75, device)?).and(minor.write(0));
    cuDeviceCanAccessPeer @ 4000 (out: Ptr<i32>, device: Device, peer: Device) => { sim.device(device)?; sim.device(peer)?; out.write((device != peer).into()) };
    cuDeviceGraphMemTrim @ 11040 (device: Device) => sim.device(device).map(drop);

    // Contexts
    cuDevicePrimaryCtxRetain @ 7000 (out: Ptr<Context>, device: Device) => out.receive(|| sim.primary_retain(device));
    cuDevicePrimaryCtxRelease @ 7000 (device: Device) => sim.primary_release(device);
    cuDevicePrimaryCtxRelease_v2 @ 11000 (device: Device) => sim.primary_release(device);
    cuDevicePrimaryCtxReset @ 7000 (device: Device) => sim.primary_reset(device);
    cuDevicePrimaryCtxReset_v2 @ 11000 (device: Device) => sim.primary_reset(device);
    cuDevicePrimaryCtxSetFlags @ 7000 (device: Device, flags: u32) => sim.primary(device).map(|state| state.flags = flags);
    cuDevicePrimaryCtxSetFlags_v2 @ 11000 (device: Device, flags: u32) => sim.primary(device).map(|state| state.flags = flags);
    cuDevicePrimaryCtxGetState @ 7000 (device: Device, flags: Ptr<u32>, active: Ptr<i32>) => sim.primary(device).and_then(|state| flags.write(state.flags).and(active.write(state.active.into())));
    cuCtxCreate_v2 @ 3020 (out: Ptr<Context>, flags: u32, device: Device) => out.receive(|| sim.context_create(flags, device));
    cuCtxCreate_v3 @ 11040 (out: Ptr<Context>, _affinity: Ignored, _count: i32, flags: u32, device: Device) => out.receive(|| sim.context_create(flags, device));
    cuCtxCreate_v4 @ 12050 (out: Ptr<Context>, _params: Ignored, flags: u32, device: Device) => out.receive(|| sim.context_create(flags, device));
    cuCtxDestroy @ 2000 (context: Context) => sim.context_destroy(context);
    cuCtxDestroy_v2 @ 4000 (context: Context) => sim.context_destroy(context);
    cuCtxAttach @ 2000 (out: Ptr<Context>, _flags: u32) => out.receive(|| sim.context_attach());
    cuCtxDetach @ 2000 (context: Context) => sim.context_detach(context);
    cuCtxPushCurrent @ 2000 (context: Context) => sim.context_push(context);
    cuCtxPushCurrent_v2 @ 4000 (context: Context) => sim.context_push(context);
    cuCtxPopCurrent @ 2000 (out: Ptr<Context>) => sim.context_pop().map(|context| out.write_if_given(context));
    cuCtxPopCurrent_v2 @ 4000 (out: Ptr<Context>) => sim.context_pop().map(|context| out.write_if_given(context));
    cuCtxSetCurrent @ 4000 (context: Context) => sim.context_set_current(context);
    cuCtxGetCurrent @ 4000 (out: Ptr<Context>) => out.write(sim.thread().contexts.last().copied().unwrap_or_default());
    cuCtxGetDevice @ 2000 (out: Ptr<Device>) => out.write(sim.context(null())?.device);
    cuCtxGetDevice_v2 @ 13000 (out: Ptr<Device>, context: Context) => out.write(sim.context(context)?.device);
    cuCtxGetId @ 12000 (context: Context, out: Ptr<Id>) => out.write(sim.context(context)?.id);
    cuCtxGetApiVersion @ 3020 (context: Context, out: Ptr<u32>) => sim.context(context).and_then(|_| out.write(3020));
    cuCtxGetFlags @ 7000 (out: Ptr<u32>) => out.write(sim.context(null())?.flags);
    cuCtxSetFlags @ 12010 (flags: u32) => sim.context(null()).map(|state| state.flags = flags);
    cuCtxGetLimit @ 3010 (out: Ptr<usize>, limit: u32) => out.write(sim.context_limit(limit)?);
    cuCtxSetLimit @ 3010 (limit: u32, value: usize) => sim.context(null()).map(|state| state.limits.extend([(limit, value)]));
    cuCtxGetCacheConfig @ 3020 (out: Ptr<u32>) => sim.current_context().and_then(|_| out.write(0));
    cuCtxSetCacheConfig @ 3020 () => sim.current_context().map(drop);
    cuCtxGetStreamPriorityRange @ 5050 (least: Ptr<i32>, greatest: Ptr<i32>) => sim.current_context().map(|_| { least.write_if_given(0); greatest.write_if_given(GREATEST_PRIORITY) });
    cuCtxEnablePeerAccess @ 4000 (peer: Context) => sim.contexts.check(peer);
    cuCtxDisablePeerAccess @ 4000 (peer: Context) => sim.contexts.check(peer);
    cuCtxSynchronize @ 2000 () => sim.context_synchronize(null());
    cuCtxSynchronize_v2 @ 13000 (context: Context) => sim.context_synchronize(context);
    cuCtxRecordEvent @ 12050 (context: Context, event: Event) => sim.context_record_event(context, event);
    cuCtxWaitEvent @ 12050 (context: Context, event: Event) => sim.context_wait_event(context, event);

    // Green contexts
    cuDeviceGetDevResource @ 12040 (device: Device, out: Ptr<Resource>, resource_type: u32) => out.write(sim.device_resource(device, resource_type)?);
    cuCtxGetDevResource @ 12040 (context: Context, out: Ptr<Resource>, resource_type: u32) => out.write(sim.context_resource(context, resource_type)?);
    cuGreenCtxGetDevResource @ 12040 (green: Context, out: Ptr<Resource>, resource_type: u32) => { let context = sim.green_context(green)?; out.write(sim.context_resource(context, resource_type)?) };
    cuDevSmResourceSplitByCount @ 12040 (groups: Ptr<Resource>, count: Ptr<u32>, input: Ptr<Resource>, remainder: Ptr<Resource>, _flags: u32, min_count: u32) => sim.device(Device(0)).and_then(|_| green::split(groups, count, input.read()?, remainder, min_count));
    cuDevResourceGenerateDesc @ 12040 (out: Ptr<ResourceDescriptor>, resources: Ptr<Resource>, count: u32) => out.receive(|| sim.describe_resources(&resources.read_all(count as usize)?));
    cuGreenCtxCreate @ 12040 (out: Ptr<Context>, descriptor: ResourceDescriptor, device: Device, flags: u32) => out.receive(|| sim.green_create(descriptor, device, flags));
    cuGreenCtxDestroy @ 12040 (green: Context) => sim.green_destroy(green);
    cuCtxFromGreenCtx @ 12040 (out: Ptr<Context>, green: Context) => out.write(sim.green_context(green)?);
    cuGreenCtxStreamCreate @ 12050 (out: Ptr<Stream>, green: Context, flags: u32, priority: i32) => out.receive(|| sim.green_stream_create(green, flags, priority));
    cuGreenCtxRecordEvent @ 12040 (green: Context, event: Event) => sim.green_context(green).and_then(|context| sim.context_record_event(context, event));
    cuGreenCtxWaitEvent @ 12040 (green: Context, event: Event) => sim.green_context(green).and_then(|context| sim.context_wait_event(context, event));

    // Modules and libraries
    cuModuleLoad @ 2000 (out: Ptr<Module>, path: Ptr<u8>) => out.receive(|| sim.module_load(&read_file(path)?));
    cuModuleLoadData @ 2000 (out: Ptr<Module>, image: Ptr<u8>) => out.receive(|| sim.module_load(&image.read_string()?));
    cuModuleLoadDataEx @ 2010 (out: Ptr<Module>, image: Ptr<u8>) => out.receive(|| sim.module_load(&image.read_string()?));
    cuModuleUnload @ 2000 (module: Module) => sim.module_unload(module);
    cuModuleGetFunction @ 2000 (out: Ptr<Function>, module: Module, name: Ptr<u8>) => out.write(sim.module_function(module, name)?);
    cuModuleGetGlobal_v2 @ 3020 (_address: Ignored, _size: Ignored, module: Module) => sim.modules.check(module).and(Err(Error::NotFound));
    cuLibraryLoadData @ 12000 (out: Ptr<Library>, image: Ptr<u8>) => out.receive(|| sim.library_load(&image.read_string()?));
    cuLibraryLoadFromFile @ 12000 (out: Ptr<Library>, path: Ptr<u8>) => out.receive(|| sim.library_load(&read_file(path)?));
    cuLibraryUnload @ 12000 (library: Library) => sim.library_unload(library);
    cuLibraryGetKernel @ 12000 (out: Ptr<Kernel>, library: Library, name: Ptr<u8>) => out.write(sim.library_kernel(library, name)?);
    cuLibraryGetModule @ 12000 (out: Ptr<Module>, library: Library) => out.write(*sim.libraries.get(library)?);
    cuKernelGetFunction @ 12000 (out: Ptr<Function>, kernel: Kernel) => out.write(sim.kernel_function(kernel)?);
    cuKernelGetLibrary @ 12050 (out: Ptr<Library>, kernel: Kernel) => out.write(sim.kernels.get(kernel)?.library);
    cuKernelGetName @ 12030 (out: Ptr<usize>, kernel: Kernel) => out.write(sim.function_name(sim.kernel_function(kernel)?)?);
    cuKernelGetParamInfo @ 12040 (kernel: Kernel, index: usize, offset: Ptr<usize>, size: Ptr<usize>) => sim.param_info(sim.kernel_function(kernel)?, index, offset, size);
    cuKernelGetAttribute @ 12000 (out: Ptr<i32>, attribute: u32, kernel: Kernel) => out.write(sim.function_attribute(sim.kernel_function(kernel)?, attribute)?);
    cuKernelSetAttribute @ 12000 (attribute: u32, value: i32, kernel: Kernel) => sim.set_kernel_attribute(kernel, attribute, value);
    cuFuncGetName @ 12030 (out: Ptr<usize>, function: Function) => out.write(sim.function_name(function)?);
    cuFuncGetParamInfo @ 12040 (function: Function, index: usize, offset: Ptr<usize>, size: Ptr<usize>) => sim.param_info(function, index, offset, size);
    cuFuncGetModule @ 11000 (out: Ptr<Module>, function: Function) => out.write(sim.functions.get(function)?.module);
    cuFuncGetAttribute @ 2020 (out: Ptr<i32>, attribute: u32, function: Function) => out.write(sim.function_attribute(function, attribute)?);
    cuFuncSetAttribute @ 9000 (function: Function, attribute: u32, value: i32) => sim.set_function_attribute(function, attribute, value);
    cuFuncSetCacheConfig @ 3000 (function: Function) => sim.functions.check(function);
    cuOccupancyMaxActiveBlocksPerMultiprocessor @ 6050 (out: Ptr<i32>, function: Function, block_size: i32) => out.write(sim.occupancy(function, block_size)?);
    cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags @ 7000 (out: Ptr<i32>, function: Function, block_size: i32) => out.write(sim.occupancy(function, block_size)?);
    cuOccupancyMaxPotentialBlockSize @ 6050 (grid: Ptr<i32>, block: Ptr<i32>, function: Function, shared_for: Option<SharedBytesFor>, _shared: usize, limit: i32) => { sim.ask_shared_bytes(shared_for); sim.suggest_block_size(grid, block, function, limit) };
    cuOccupancyMaxPotentialBlockSizeWithFlags @ 7000 (grid: Ptr<i32>, block: Ptr<i32>, function: Function, shared_for: Option<SharedBytesFor>, _shared: usize, limit: i32) => { sim.ask_shared_bytes(shared_for); sim.suggest_block_size(grid, block, function, limit) };

    // Memory
    cuMemGetInfo_v2 @ 3020 (free: Ptr<usize>, total: Ptr<usize>) => sim.memory_info(free, total);
    cuMemAlloc_v2 @ 3020 (out: Ptr<Address>, size: usize) => out.receive(|| sim.allocate(size, Kind::Plain));
    cuMemAllocPitch_v2 @ 3020 (out: Ptr<Address>, pitch: Ptr<usize>, width: usize, height: usize) => out.receive(|| sim.allocate_pitched(pitch, width, height));
    cuMemAllocManaged @ 6000 (out: Ptr<Address>, size: usize) => out.receive(|| sim.allocate(size, Kind::Managed));
    cuMemFree_v2 @ 3020 (address: Address) => sim.free(address);
    cuMemAllocHost_v2 @ 3020 (out: Ptr<Address>, size: usize) => out.receive(|| sim.allocate(size, Kind::Pinned { flags: 0 }));
    cuMemHostAlloc @ 2020 (out: Ptr<Address>, size: usize, flags: u32) => out.receive(|| sim.allocate(size, Kind::Pinned { flags }));
    cuMemFreeHost @ 2000 (address: Address) => sim.free_host(address);
    cuMemHostRegister @ 4000 (address: Address, size: usize, flags: u32) => sim.host_register(address, size, flags);
    cuMemHostRegister_v2 @ 6050 (address: Address, size: usize, flags: u32) => sim.host_register(address, size, flags);
    cuMemHostUnregister @ 4000 (address: Address) => sim.host_unregister(address);
    cuMemHostGetDevicePointer_v2 @ 3020 (out: Ptr<Address>, address: Address) => sim.memory.host_flags(address).and_then(|_| out.write(address));
    cuMemHostGetFlags @ 2030 (out: Ptr<u32>, address: Address) => out.write(sim.memory.host_flags(address)?);
    cuMemGetAddressRange_v2 @ 3020 (base: Ptr<Address>, size: Ptr<usize>, address: Address) => sim.memory.address_range(base, size, address);
    cuPointerGetAttribute @ 4000 (out: Ptr<u8>, attribute: u32, address: Address) => sim.memory.pointer_attribute(out, attribute, address);
    cuPointerGetAttributes @ 7000 (count: u32, attributes: Ptr<u32>, outs: Ptr<Ptr<u8>>, address: Address) => sim.memory.pointer_attributes(count, attributes, outs, address);
    cuMemAdvise @ 8000 (address: Address, size: usize) => sim.memory.check_managed(address, size);
    cuMemAdvise_v2 @ 12020 (address: Address, size: usize) => sim.memory.check_managed(address, size);
    cuMemPrefetchAsync / cuMemPrefetchAsync_ptsz @ 8000 (address: Address, size: usize) => sim.memory.check_managed(address, size);
    cuMemPrefetchAsync_v2 / cuMemPrefetchAsync_v2_ptsz @ 12020 (address: Address, size: usize) => sim.memory.check_managed(address, size);
    cuStreamAttachMemAsync / cuStreamAttachMemAsync_ptsz @ 6000 (_stream: Stream, address: Address, size: usize) => sim.memory.check_managed(address, size);

    // Virtual memory
    cuMemGetAllocationGranularity @ 10020 (out: Ptr<usize>, props: Ptr<PoolProps>) => sim.device(props.read()?.device()?).and_then(|_| out.write(GRANULARITY));
    cuMemAddressReserve @ 10020 (out: Ptr<Address>, size: usize, align: usize) => out.receive(|| sim.address_reserve(size, align));
    cuMemAddressFree @ 10020 (address: Address, size: usize) => sim.address_free(address, size);
    cuMemCreate @ 10020 (out: Ptr<Physical>, size: usize, props: Ptr<PoolProps>) => out.receive(|| sim.physical_create(size, props.read()?));
    cuMemRelease @ 10020 (physical: Physical) => sim.physical_release(physical);
    cuMemMap @ 10020 (address: Address, size: usize, offset: usize, physical: Physical) => sim.map(address, size, offset, physical);
    cuMemUnmap @ 10020 (address: Address, size: usize) => sim.unmap(address, size);
    cuMemSetAccess @ 10020 (address: Address, size: usize) => sim.mappings(address, size).map(drop);

    // Pools
    cuMemAllocAsync / cuMemAllocAsync_ptsz @ 11020 (out: Ptr<Address>, size: usize, stream: Stream) => out.receive(|| sim.allocate_async(size, None, stream));
    cuMemAllocFromPoolAsync / cuMemAllocFromPoolAsync_ptsz @ 11020 (out: Ptr<Address>, size: usize, pool: Pool, stream: Stream) => out.receive(|| sim.allocate_async(size, Some(pool), stream));
    cuMemFreeAsync / cuMemFreeAsync_ptsz @ 11020 (address: Address, stream: Stream) => sim.free_async(address, stream);
    cuDeviceGetDefaultMemPool @ 11020 (out: Ptr<Pool>, device: Device) => out.write(sim.device(device)?.default_pool);
    cuDeviceGetMemPool @ 11020 (out: Ptr<Pool>, device: Device) => out.write(sim.device(device)?.pool);
    cuDeviceSetMemPool @ 11020 (device: Device, pool: Pool) => sim.set_device_pool(device, pool);
    cuMemPoolCreate @ 11020 (out: Ptr<Pool>, props: Ptr<PoolCreateProps>) => out.receive(|| sim.pool_create(props.read()?));
    cuMemPoolDestroy @ 11020 (pool: Pool) => sim.pool_destroy(pool);
    cuMemPoolGetAttribute @ 11020 (pool: Pool, attribute: u32, out: Ptr<u64>) => sim.memory.pool_attribute(pool, attribute, out);
    cuMemPoolSetAttribute @ 11020 (pool: Pool, attribute: u32, value: Ptr<u64>) => sim.memory.set_pool_attribute(pool, attribute, value);
    cuMemPoolSetAccess @ 11020 (pool: Pool) => sim.memory.check_pool(pool);
    cuMemPoolTrimTo @ 11020 (pool: Pool) => sim.memory.check_pool(pool);

    // Sharing between processes
    cuIpcGetEventHandle @ 4010 (out: Ptr<IpcHandle>, event: Event) => out.receive(|| sim.export_event(event));
    cuIpcOpenEventHandle @ 4010 (out: Ptr<Event>, handle: IpcHandle) => out.receive(|| sim.open_event(handle));
    cuIpcGetMemHandle @ 4010 (out: Ptr<IpcHandle>, address: Address) => out.receive(|| sim.export_memory(address));
    cuIpcOpenMemHandle @ 4010 (out: Ptr<Address>, handle: IpcHandle, flags: u32) => out.receive(|| sim.open_memory(handle, flags));
    cuIpcOpenMemHandle_v2 @ 11000 (out: Ptr<Address>, handle: IpcHandle, flags: u32) => out.receive(|| sim.open_memory(handle, flags));
    cuIpcCloseMemHandle @ 4010 (address: Address) => sim.close_memory(address);

    // Copies
    cuMemcpy / cuMemcpy_ptds @ 4000 (to: Address, from: Address, size: usize) => sim.copy(Memcpy3d::linear(UNIFIED.at(to), UNIFIED.at(from), size), Synchronous);
    cuMemcpyHtoD_v2 / cuMemcpyHtoD_v2_ptds @ 3020 (to: Address, from: Address, size: usize) => sim.copy(Memcpy3d::linear(DEVICE.at(to), HOST.at(from), size), Synchronous);
    cuMemcpyDtoH_v2 / cuMemcpyDtoH_v2_ptds @ 3020 (to: Address, from: Address, size: usize) => sim.copy(Memcpy3d::linear(HOST.at(to), DEVICE.at(from), size), Synchronous);
    cuMemcpyDtoD_v2 / cuMemcpyDtoD_v2_ptds @ 3020 (to: Address, from: Address, size: usize) => sim.copy(Memcpy3d::linear(DEVICE.at(to), DEVICE.at(from), size), Synchronous);
    cuMemcpyPeer / cuMemcpyPeer_ptds @ 4000 (to: Address, to_context: Context, from: Address, from_context: Context, size: usize) => sim.copy_between_contexts(Memcpy3d::linear(DEVICE.at(to), DEVICE.at(from), size).between(to_context, from_context));
    cuMemcpy3DPeer / cuMemcpy3DPeer_ptds @ 4000 (copy: Ptr<Memcpy3d>) => sim.copy_between_contexts(copy.read()?);
    cuMemcpy2D_v2 / cuMemcpy2D_v2_ptds @ 3020 (copy: Ptr<Memcpy2d>) => sim.copy(copy.read()?.into(), Synchronous);
    cuMemcpy2DUnaligned_v2 / cuMemcpy2DUnaligned_v2_ptds @ 3020 (copy: Ptr<Memcpy2d>) => sim.copy(copy.read()?.into(), Synchronous);
    cuMemcpy3D_v2 / cuMemcpy3D_v2_ptds @ 3020 (copy: Ptr<Memcpy3d>) => sim.copy(copy.read()?, Synchronous);
    cuMemcpyAsync / cuMemcpyAsync_ptsz @ 4000 (to: Address, from: Address, size: usize, stream: Stream) => sim.copy(Memcpy3d::linear(UNIFIED.at(to), UNIFIED.at(from), size), Async(stream));
    cuMemcpyHtoDAsync_v2 / cuMemcpyHtoDAsync_v2_ptsz @ 3020 (to: Address, from: Address, size: usize, stream: Stream) => sim.copy(Memcpy3d::linear(DEVICE.at(to), HOST.at(from), size), Async(stream));
    cuMemcpyDtoHAsync_v2 / cuMemcpyDtoHAsync_v2_ptsz @ 3020 (to: Address, from: Address, size: usize, stream: Stream) => sim.copy(Memcpy3d::linear(HOST.at(to), DEVICE.at(from), size), Async(stream));
    cuMemcpyDtoDAsync_v2 / cuMemcpyDtoDAsync_v2_ptsz @ 3020 (to: Address, from: Address, size: usize, stream: Stream) => sim.copy(Memcpy3d::linear(DEVICE.at(to), DEVICE.at(from), size), Async(stream));
    cuMemcpyPeerAsync / cuMemcpyPeerAsync_ptsz @ 4000 (to: Address, _to_context: Context, from: Address, _from_context: Context, size: usize, stream: Stream) => sim.copy(Memcpy3d::linear(DEVICE.at(to), DEVICE.at(from), size), Async(stream));
    cuMemcpy2DAsync_v2 / cuMemcpy2DAsync_v2_ptsz @ 3020 (copy: Ptr<Memcpy2d>, stream: Stream) => sim.copy(copy.read()?.into(), Async(stream));
    cuMemcpy3DAsync_v2 / cuMemcpy3DAsync_v2_ptsz @ 3020 (copy: Ptr<Memcpy3d>, stream: Stream) => sim.copy(copy.read()?, Async(stream));
    cuMemcpy3DPeerAsync / cuMemcpy3DPeerAsync_ptsz @ 4000 (copy: Ptr<Memcpy3d>, stream: Stream) => sim.copy(copy.read()?, Async(stream));

    // Memsets
    cuMemsetD8_v2 / cuMemsetD8_v2_ptds @ 3020 (to: Address, value: u8, count: usize) => sim.memset(Memset::linear(to, value, count), Synchronous);
    cuMemsetD16_v2 / cuMemsetD16_v2_ptds @ 3020 (to: Address, value: u16, count: usize) => sim.memset(Memset::linear(to, value, count), Synchronous);
    cuMemsetD32_v2 / cuMemsetD32_v2_ptds @ 3020 (to: Address, value: u32, count: usize) => sim.memset(Memset::linear(to, value, count), Synchronous);
    cuMemsetD8Async / cuMemsetD8Async_ptsz @ 3020 (to: Address, value: u8, count: usize, stream: Stream) => sim.memset(Memset::linear(to, value, count), Async(stream));
    cuMemsetD16Async / cuMemsetD16Async_ptsz @ 3020 (to: Address, value: u16, count: usize, stream: Stream) => sim.memset(Memset::linear(to, value, count), Async(stream));
    cuMemsetD32Async / cuMemsetD32Async_ptsz @ 3020 (to: Address, value: u32, count: usize, stream: Stream) => sim.memset(Memset::linear(to, value, count), Async(stream));
    cuMemsetD2D8_v2 / cuMemsetD2D8_v2_ptds @ 3020 (to: Address, pitch: usize, value: u8, width: usize, height: usize) => sim.memset(Memset::planar(to, pitch, value, width, height), Synchronous);
    cuMemsetD2D16_v2 / cuMemsetD2D16_v2_ptds @ 3020 (to: Address, pitch: usize, value: u16, width: usize, height: usize) => sim.memset(Memset::planar(to, pitch, value, width, height), Synchronous);
    cuMemsetD2D32_v2 / cuMemsetD2D32_v2_ptds @ 3020 (to: Address, pitch: usize, value: u32, width: usize, height: usize) => sim.memset(Memset::planar(to, pitch, value, width, height), Synchronous);
    cuMemsetD2D8Async / cuMemsetD2D8Async_ptsz @ 3020 (to: Address, pitch: usize, value: u8, width: usize, height: usize, stream: Stream) => sim.memset(Memset::planar(to, pitch, value, width, height), Async(stream));
    cuMemsetD2D16Async / cuMemsetD2D16Async_ptsz @ 3020 (to: Address, pitch: usize, value: u16, width: usize, height: usize, stream: Stream) => sim.memset(Memset::planar(to, pitch, value, width, height), Async(stream));
    cuMemsetD2D32Async / cuMemsetD2D32Async_ptsz @ 3020 (to: Address, pitch: usize, value: u32, width: usize, height: usize, stream: Stream) => sim.memset(Memset::planar(to, pitch, value, width, height), Async(stream));

    // Streams
    cuStreamCreate @ 2000 (out: Ptr<Stream>, flags: u32) => out.receive(|| sim.stream_create(flags, 0));
    cuStreamCreateWithPriority @ 5050 (out: Ptr<Stream>, flags: u32, priority: i32) => out.receive(|| sim.stream_create(flags, priority));
    cuStreamDestroy @ 2000 (stream: Stream) => sim.stream_destroy(stream);
    cuStreamDestroy_v2 @ 4000 (stream: Stream) => sim.stream_destroy(stream);
    cuStreamGetFlags / cuStreamGetFlags_ptsz @ 5050 (stream: Stream, out: Ptr<u32>) => out.write(sim.stream(stream)?.flags());
    cuStreamGetPriority / cuStreamGetPriority_ptsz @ 5050 (stream: Stream, out: Ptr<i32>) => out.write(sim.stream(stream)?.priority);
    cuStreamGetId / cuStreamGetId_ptsz @ 12000 (stream: Stream, out: Ptr<Id>) => out.write(sim.stream(stream)?.id);
    cuStreamGetCtx / cuStreamGetCtx_ptsz @ 9020 (stream: Stream, out: Ptr<Context>) => out.write(sim.stream_context(stream)?);
    cuStreamGetCtx_v2 / cuStreamGetCtx_v2_ptsz @ 12050 (stream: Stream, out: Ptr<Context>, green_out: Ptr<Context>) => sim.stream_contexts(stream).and_then(|(context, green)| { green_out.write_if_given(green); out.write(context) });
    cuStreamGetGreenCtx @ 12040 (stream: Stream, out: Ptr<Context>) => out.write(sim.stream_contexts(stream)?.1);
    cuStreamGetDevice / cuStreamGetDevice_ptsz @ 12080 (stream: Stream, out: Ptr<Device>) => { let context = sim.stream(stream)?.context; out.write(sim.context(context)?.device) };
    cuStreamQuery / cuStreamQuery_ptsz @ 2000 (stream: Stream) => sim.stream_query(stream);
    cuStreamSynchronize / cuStreamSynchronize_ptsz @ 2000 (stream: Stream) => sim.stream_synchronize(stream);
    cuStreamWaitEvent / cuStreamWaitEvent_ptsz @ 3020 (stream: Stream, event: Event, flags: u32) => sim.stream_wait_event(stream, event, flags);
    cuStreamWaitValue32 / cuStreamWaitValue32_ptsz @ 8000 (stream: Stream, address: Address, value: u32, flags: u32) => sim.wait_value(stream, address, value, flags);
    cuStreamWaitValue32_v2 / cuStreamWaitValue32_v2_ptsz @ 11070 (stream: Stream, address: Address, value: u32, flags: u32) => sim.wait_value(stream, address, value, flags);
    cuStreamWaitValue64 / cuStreamWaitValue64_ptsz @ 9000 (stream: Stream, address: Address, value: u64, flags: u32) => sim.wait_value(stream, address, value, flags);
    cuStreamWaitValue64_v2 / cuStreamWaitValue64_v2_ptsz @ 11070 (stream: Stream, address: Address, value: u64, flags: u32) => sim.wait_value(stream, address, value, flags);
    cuStreamWriteValue32 / cuStreamWriteValue32_ptsz @ 8000 (stream: Stream, address: Address, value: u32) => sim.write_value(stream, address, value);
    cuStreamWriteValue32_v2 / cuStreamWriteValue32_v2_ptsz @ 11070 (stream: Stream, address: Address, value: u32) => sim.write_value(stream, address, value);
    cuStreamWriteValue64 / cuStreamWriteValue64_ptsz @ 9000 (stream: Stream, address: Address, value: u64) => sim.write_value(stream, address, value);
    cuStreamWriteValue64_v2 / cuStreamWriteValue64_v2_ptsz @ 11070 (stream: Stream, address: Address, value: u64) => sim.write_value(stream, address, value);
    cuStreamAddCallback / cuStreamAddCallback_ptsz @ 5000 (stream: Stream, callback: Option<StreamCallback>, data: usize, flags: u32) => sim.add_callback(stream, callback, data, flags);
    cuLaunchHostFunc / cuLaunchHostFunc_ptsz @ 10000 (stream: Stream, function: Option<HostFn>, data: usize) => sim.launch_host_function(stream, function, data);
    cuLaunchHostFunc_v2 / cuLaunchHostFunc_v2_ptsz @ 13010 (stream: Stream, function: Option<HostFn>, data: usize) => sim.launch_host_function(stream, function, data);

    // Events
    cuEventCreate @ 2000 (out: Ptr<Event>, flags: u32) => out.receive(|| sim.event_create(flags));
    cuEventDestroy @ 2000 (event: Event) => sim.events.remove(event).map(drop);
    cuEventDestroy_v2 @ 4000 (event: Event) => sim.events.remove(event).map(drop);
    cuEventRecord / cuEventRecord_ptsz @ 2000 (event: Event, stream: Stream) => sim.event_record(event, stream, 0);
    cuEventRecordWithFlags / cuEventRecordWithFlags_ptsz @ 11010 (event: Event, stream: Stream, flags: u32) => sim.event_record(event, stream, flags);
    cuEventQuery @ 2000 (event: Event) => sim.event_query(event);
    cuEventSynchronize @ 2000 (event: Event) => sim.event_synchronize(event);
    cuEventElapsedTime @ 2000 (out: Ptr<f32>, start: Event, end: Event) => out.write(sim.elapsed_milliseconds(start, end)?);
    cuEventElapsedTime_v2 @ 12080 (out: Ptr<f32>, start: Event, end: Event) => out.write(sim.elapsed_milliseconds(start, end)?);

    // Kernel launches
    cuLaunchKernel / cuLaunchKernel_ptsz @ 4000 (function: Function, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared_bytes: u32, stream: Stream, params: Ptr<Ptr<u8>>, extra: Ptr<Ptr<u8>>)
        => sim.launch(function, Geometry { grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes }, stream, Args { params, extra }, Options::default());
    cuLaunchCooperativeKernel / cuLaunchCooperativeKernel_ptsz @ 9000 (function: Function, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared_bytes: u32, stream: Stream, params: Ptr<Ptr<u8>>)
        => sim.launch(function, Geometry { grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes }, stream, Args { params, extra: Ptr::null() }, Options::cooperative());
    cuLaunchKernelEx / cuLaunchKernelEx_ptsz @ 11060 (config: Ptr<LaunchConfig>, function: Function, params: Ptr<Ptr<u8>>, extra: Ptr<Ptr<u8>>) => sim.launch_configured(config.read()?, function, Args { params, extra });

    // Capture
    cuStreamBeginCapture / cuStreamBeginCapture_ptsz @ 10000 (stream: Stream) => sim.begin_capture(stream, 0, None);
    cuStreamBeginCapture_v2 / cuStreamBeginCapture_v2_ptsz @ 10010 (stream: Stream, mode: u32) => sim.begin_capture(stream, mode, None);
    cuStreamBeginCaptureToGraph / cuStreamBeginCaptureToGraph_ptsz @ 12030 (stream: Stream, graph: Graph, nodes: Ptr<Node>, data: Ptr<EdgeData>, count: usize, mode: u32) => sim.begin_capture(stream, mode, Some((graph, Dependencies { nodes, data, count })));
    cuStreamEndCapture / cuStreamEndCapture_ptsz @ 10000 (stream: Stream, out: Ptr<Graph>) => sim.end_capture(stream, out);
    cuStreamIsCapturing / cuStreamIsCapturing_ptsz @ 10000 (stream: Stream, status: Ptr<u32>) => sim.capture_info(stream, CaptureInfo { status, ..CaptureInfo::default() });
    cuStreamGetCaptureInfo / cuStreamGetCaptureInfo_ptsz @ 10010 (stream: Stream, status: Ptr<u32>, id: Ptr<Id>) => sim.capture_info(stream, CaptureInfo { status, id, ..CaptureInfo::default() });
    cuStreamGetCaptureInfo_v2 / cuStreamGetCaptureInfo_v2_ptsz @ 11030 (stream: Stream, status: Ptr<u32>, id: Ptr<Id>, graph: Ptr<Graph>, nodes: Ptr<usize>, count: Ptr<usize>) => sim.capture_info(stream, CaptureInfo { status, id, graph, nodes, edge_data: Ptr::null(), count });
    cuStreamGetCaptureInfo_v3 / cuStreamGetCaptureInfo_v3_ptsz @ 12030 (stream: Stream, status: Ptr<u32>, id: Ptr<Id>, graph: Ptr<Graph>, nodes: Ptr<usize>, edge_data: Ptr<usize>, count: Ptr<usize>) => sim.capture_info(stream, CaptureInfo { status, id, graph, nodes, edge_data, count });
    cuStreamUpdateCaptureDependencies / cuStreamUpdateCaptureDependencies_ptsz @ 11030 (stream: Stream, nodes: Ptr<Node>, count: usize, flags: u32) => sim.update_capture_dependencies(stream, Dependencies::plain(nodes, count), flags);
    cuStreamUpdateCaptureDependencies_v2 / cuStreamUpdateCaptureDependencies_v2_ptsz @ 12030 (stream: Stream, nodes: Ptr<Node>, data: Ptr<EdgeData>, count: usize, flags: u32) => sim.update_capture_dependencies(stream, Dependencies { nodes, data, count }, flags);
    cuThreadExchangeStreamCaptureMode @ 10010 (mode: Ptr<u32>) => sim.exchange_capture_mode(mode);

    // Graphs and their edges
    cuGraphCreate @ 10000 (out: Ptr<Graph>, flags: u32) => out.receive(|| sim.graph_create(flags));
    cuGraphDestroy @ 10000 (graph: Graph) => sim.graph_destroy(graph);
    cuGraphClone @ 10000 (out: Ptr<Graph>, graph: Graph) => out.receive(|| sim.graph_clone(graph));
    cuGraphNodeFindInClone @ 10000 (out: Ptr<Node>, original: Node, clone: Graph) => out.write(sim.find_in_clone(original, clone)?);
    cuGraphDestroyNode @ 10000 (node: Node) => sim.node_destroy(node);
    cuGraphGetNodes @ 10000 (graph: Graph, out: Ptr<Node>, count: Ptr<usize>) => out.write_list(&sim.graphs.get(graph)?.nodes, count);
    cuGraphGetRootNodes @ 10000 (graph: Graph, out: Ptr<Node>, count: Ptr<usize>) => out.write_list(&sim.root_nodes(graph)?, count);
    cuGraphGetEdges @ 10000 (graph: Graph, from: Ptr<Node>, to: Ptr<Node>, count: Ptr<usize>) => sim.list_edges(graph, from, to, Ptr::null(), count);
    cuGraphGetEdges_v2 @ 12030 (graph: Graph, from: Ptr<Node>, to: Ptr<Node>, data: Ptr<EdgeData>, count: Ptr<usize>) => sim.list_edges(graph, from, to, data, count);
    cuGraphNodeGetDependencies @ 10000 (node: Node, out: Ptr<Node>, count: Ptr<usize>) => sim.list_neighbours(node, Direction::Dependencies, out, Ptr::null(), count);
    cuGraphNodeGetDependencies_v2 @ 12030 (node: Node, out: Ptr<Node>, data: Ptr<EdgeData>, count: Ptr<usize>) => sim.list_neighbours(node, Direction::Dependencies, out, data, count);
    cuGraphNodeGetDependentNodes @ 10000 (node: Node, out: Ptr<Node>, count: Ptr<usize>) => sim.list_neighbours(node, Direction::Dependents, out, Ptr::null(), count);
    cuGraphNodeGetDependentNodes_v2 @ 12030 (node: Node, out: Ptr<Node>, data: Ptr<EdgeData>, count: Ptr<usize>) => sim.list_neighbours(node, Direction::Dependents, out, data, count);
    cuGraphAddDependencies @ 10000 (graph: Graph, from: Ptr<Node>, to: Ptr<Node>, count: usize) => sim.add_edges(graph, Dependencies::plain(from, count), to);
    cuGraphAddDependencies_v2 @ 12030 (graph: Graph, nodes: Ptr<Node>, to: Ptr<Node>, data: Ptr<EdgeData>, count: usize) => sim.add_edges(graph, Dependencies { nodes, data, count }, to);
    cuGraphRemoveDependencies @ 10000 (graph: Graph, from: Ptr<Node>, to: Ptr<Node>, count: usize) => sim.remove_edges(graph, Dependencies::plain(from, count), to);
    cuGraphRemoveDependencies_v2 @ 12030 (graph: Graph, nodes: Ptr<Node>, to: Ptr<Node>, data: Ptr<EdgeData>, count: usize) => sim.remove_edges(graph, Dependencies { nodes, data, count }, to);

    // Adding nodes
    cuGraphAddKernelNode @ 10000 (out: Ptr<Node>, graph: Graph, nodes: Ptr<Node>, count: usize, params: Ptr<KernelParamsV1>) => sim.add_node(out, graph, Dependencies::plain(nodes, count), NodeSpec::Kernel(params.read()?.into()));
    cuGraphAddKernelNode_v2 @ 12000 (out: Ptr<Node>, graph: Graph, nodes: Ptr<Node>, count: usize, params: Ptr<KernelParams>) => sim.add_node(out, graph, Dependencies::plain(nodes, count), NodeSpec::Kernel(params.read()?));
    cuGraphAddMemcpyNode @ 10000 (out: Ptr<Node>, graph: Graph, nodes: Ptr<Node>, count: usize, params: Ptr<Memcpy3d>) => sim.add_node(out, graph, Dependencies::plain(nodes, count), NodeSpec::Copy(params.read()?));
    cuGraphAddMemsetNode @ 10000 (out: Ptr<Node>, graph: Graph, nodes: Ptr<Node>, count: usize, params: Ptr<Memset>) => sim.add_node(out, graph, Dependencies::plain(nodes, count), NodeSpec::Memset(params.read()?));
    cuGraphAddBatchMemOpNode @ 11070 (out: Ptr<Node>, graph: Graph, nodes: Ptr<Node>, count: usize, params: Ptr<BatchParams>) => sim.add_node(out, graph, Dependencies::plain(nodes, count), NodeSpec::Batch(params.read()?));
    cuGraphAddHostNode @ 10000 (out: Ptr<Node>, graph: Graph, nodes: Ptr<Node>, count: usize, params: Ptr<HostParams>) => sim.add_node(out, graph, Dependencies::plain(nodes, count), NodeSpec::Host(params.read()?));
    cuGraphAddChildGraphNode @ 10000 (out: Ptr<Node>, graph: Graph, nodes: Ptr<Node>, count: usize, child: Graph) => sim.add_node(out, graph, Dependencies::plain(nodes, count), NodeSpec::Child(child));
    cuGraphAddEmptyNode @ 10000 (out: Ptr<Node>, graph: Graph, nodes: Ptr<Node>, count: usize) => sim.add_node(out, graph, Dependencies::plain(nodes, count), NodeSpec::Empty);
    cuGraphAddEventRecordNode @ 11010 (out: Ptr<Node>, graph: Graph, nodes: Ptr<Node>, count: usize, event: Event) => sim.add_node(out, graph, Dependencies::plain(nodes, count), NodeSpec::Record(event));
    cuGraphAddEventWaitNode @ 11010 (out: Ptr<Node>, graph: Graph, nodes: Ptr<Node>, count: usize, event: Event) => sim.add_node(out, graph, Dependencies::plain(nodes, count), NodeSpec::Wait(event));
    cuGraphAddMemAllocNode @ 11040 (out: Ptr<Node>, graph: Graph, nodes: Ptr<Node>, count: usize, params: Ptr<AllocParams>) => sim.add_node(out, graph, Dependencies::plain(nodes, count), NodeSpec::Allocate(params));
    cuGraphAddMemFreeNode @ 11040 (out: Ptr<Node>, graph: Graph, nodes: Ptr<Node>, count: usize, address: Address) => sim.add_node(out, graph, Dependencies::plain(nodes, count), NodeSpec::Free(address));
    cuGraphAddNode @ 12020 (out: Ptr<Node>, graph: Graph, nodes: Ptr<Node>, count: usize, params: Ptr<NodeParams>) => sim.add_node(out, graph, Dependencies::plain(nodes, count), NodeSpec::read(params)?);
    cuGraphAddNode_v2 @ 12030 (out: Ptr<Node>, graph: Graph, nodes: Ptr<Node>, data: Ptr<EdgeData>, count: usize, params: Ptr<NodeParams>) => sim.add_node(out, graph, Dependencies { nodes, data, count }, NodeSpec::read(params)?);
    cuGraphConditionalHandleCreate @ 12030 (out: Ptr<Condition>, graph: Graph, context: Context, default: u32, flags: u32) => out.receive(|| sim.condition_create(graph, context, default, flags));

    // Reading nodes
    cuGraphNodeGetType @ 10000 (node: Node, out: Ptr<u32>) => out.write(sim.node_kind(node)?.code());
    cuGraphKernelNodeGetParams @ 10000 (node: Node, out: Ptr<KernelParamsV1>) => out.write(sim.kernel_params(node)?.common);
    cuGraphKernelNodeGetParams_v2 @ 12000 (node: Node, out: Ptr<KernelParams>) => out.write(sim.kernel_params(node)?);
    cuGraphKernelNodeGetAttribute @ 11000 (node: Node, attribute: u32, out: Ptr<AttributeValue>) => out.write(sim.node_kind(node)?.options()?.get_for_node(attribute)?);
    cuGraphMemcpyNodeGetParams @ 10000 (node: Node, out: Ptr<Memcpy3d>) => out.write(sim.node_kind(node)?.copy()?);
    cuGraphMemsetNodeGetParams @ 10000 (node: Node, out: Ptr<Memset>) => out.write(sim.node_kind(node)?.memset()?);
    cuGraphHostNodeGetParams @ 10000 (node: Node, out: Ptr<HostParams>) => out.write(sim.node_kind(node)?.host()?);
    cuGraphChildGraphNodeGetGraph @ 10000 (node: Node, out: Ptr<Graph>) => out.write(sim.node_kind(node)?.child()?);
    cuGraphEventRecordNodeGetEvent @ 11010 (node: Node, out: Ptr<Event>) => out.write(sim.node_kind(node)?.recorded_event()?);
    cuGraphEventWaitNodeGetEvent @ 11010 (node: Node, out: Ptr<Event>) => out.write(sim.node_kind(node)?.awaited_event()?);
    cuGraphMemAllocNodeGetParams @ 11040 (node: Node, out: Ptr<AllocParams>) => out.write(sim.node_kind(node)?.allocation()?);
    cuGraphMemFreeNodeGetParams @ 11040 (node: Node, out: Ptr<Address>) => out.write(sim.node_kind(node)?.freed_address()?);

    // Changing nodes
    cuGraphKernelNodeSetParams @ 10000 (node: Node, params: Ptr<KernelParamsV1>) => sim.set_node(node, NodeSpec::Kernel(params.read()?.into()));
    cuGraphKernelNodeSetParams_v2 @ 12000 (node: Node, params: Ptr<KernelParams>) => sim.set_node(node, NodeSpec::Kernel(params.read()?));
    cuGraphKernelNodeSetAttribute @ 11000 (node: Node, attribute: u32, value: Ptr<AttributeValue>) => sim.set_node_attribute(node, attribute, value.read()?);
    cuGraphMemcpyNodeSetParams @ 10000 (node: Node, params: Ptr<Memcpy3d>) => sim.set_node(node, NodeSpec::Copy(params.read()?));
    cuGraphMemsetNodeSetParams @ 10000 (node: Node, params: Ptr<Memset>) => sim.set_node(node, NodeSpec::Memset(params.read()?));
    cuGraphHostNodeSetParams @ 10000 (node: Node, params: Ptr<HostParams>) => sim.set_node(node, NodeSpec::Host(params.read()?));
    cuGraphEventRecordNodeSetEvent @ 11010 (node: Node, event: Event) => sim.set_node(node, NodeSpec::Record(event));
    cuGraphEventWaitNodeSetEvent @ 11010 (node: Node, event: Event) => sim.set_node(node, NodeSpec::Wait(event));
    cuGraphNodeSetParams @ 12020 (node: Node, params: Ptr<NodeParams>) => sim.set_node(node, NodeSpec::read(params)?);

    // Executable graphs
    cuGraphInstantiate @ 10000 (out: Ptr<Exec>, graph: Graph, culprit: Ptr<Node>, log: Ptr<u8>, size: usize) => out.receive(|| sim.instantiate_with_log(graph, culprit, log, size));
    cuGraphInstantiate_v2 @ 11000 (out: Ptr<Exec>, graph: Graph, culprit: Ptr<Node>, log: Ptr<u8>, size: usize) => out.receive(|| sim.instantiate_with_log(graph, culprit, log, size));
    cuGraphInstantiateWithFlags @ 11040 (out: Ptr<Exec>, graph: Graph, flags: u64) => out.receive(|| sim.instantiate(graph, flags));
    cuGraphInstantiateWithParams / cuGraphInstantiateWithParams_ptsz @ 12000 (out: Ptr<Exec>, graph: Graph, params: Ptr<InstantiateParams>) => out.receive(|| sim.instantiate_with_params(graph, params));
    cuGraphExecGetFlags @ 12000 (exec: Exec, out: Ptr<u64>) => out.write(sim.execs.get(exec)?.flags);
    cuGraphExecDestroy @ 10000 (exec: Exec) => sim.exec_destroy(exec);
    cuGraphUpload / cuGraphUpload_ptsz @ 11010 (exec: Exec, stream: Stream) => sim.upload(exec, stream);
    cuGraphLaunch / cuGraphLaunch_ptsz @ 10000 (exec: Exec, stream: Stream) => sim.graph_launch(exec, stream);
    cuGraphExecUpdate @ 10020 (exec: Exec, graph: Graph, node: Ptr<Node>, result: Ptr<u32>) => sim.update(exec, graph, |info| { node.write_if_given(info.node); result.write_if_given(info.result) });
    cuGraphExecUpdate_v2 @ 12000 (exec: Exec, graph: Graph, out: Ptr<UpdateInfo>) => require(!out.is_null()).and_then(|()| sim.update(exec, graph, |info| out.write_if_given(info)));
    cuGraphNodeGetEnabled @ 11060 (exec: Exec, node: Node, out: Ptr<u32>) => out.write((*sim.is_enabled(exec, node)?).into());
    cuGraphNodeSetEnabled @ 11060 (exec: Exec, node: Node, enabled: u32) => sim.set_enabled(exec, node, enabled != 0);
    cuGraphExecKernelNodeSetParams @ 10010 (exec: Exec, node: Node, params: Ptr<KernelParamsV1>) => sim.set_exec_node(exec, node, NodeSpec::Kernel(params.read()?.into()));
    cuGraphExecKernelNodeSetParams_v2 @ 12000 (exec: Exec, node: Node, params: Ptr<KernelParams>) => sim.set_exec_node(exec, node, NodeSpec::Kernel(params.read()?));
    cuGraphExecMemcpyNodeSetParams @ 10020 (exec: Exec, node: Node, params: Ptr<Memcpy3d>) => sim.set_exec_node(exec, node, NodeSpec::Copy(params.read()?));
    cuGraphExecMemsetNodeSetParams @ 10020 (exec: Exec, node: Node, params: Ptr<Memset>) => sim.set_exec_node(exec, node, NodeSpec::Memset(params.read()?));
    cuGraphExecHostNodeSetParams @ 10020 (exec: Exec, node: Node, params: Ptr<HostParams>) => sim.set_exec_node(exec, node, NodeSpec::Host(params.read()?));
    cuGraphExecChildGraphNodeSetParams @ 11010 (exec: Exec, node: Node, child: Graph) => sim.set_exec_node(exec, node, NodeSpec::Child(child));
    cuGraphExecEventRecordNodeSetEvent @ 11010 (exec: Exec, node: Node, event: Event) => sim.set_exec_node(exec, node, NodeSpec::Record(event));
    cuGraphExecEventWaitNodeSetEvent @ 11010 (exec: Exec, node: Node, event: Event) => sim.set_exec_node(exec, node, NodeSpec::Wait(event));
    cuGraphExecNodeSetParams @ 12020 (exec: Exec, node: Node, params: Ptr<NodeParams>) => sim.set_exec_node(exec, node, NodeSpec::read(params)?);

    // No real driver has these. They stand for an entry point and a node type that are newer than the shim.
    cuSimulatedAddNode @ 2000 (out: Ptr<Node>, graph: Graph, nodes: Ptr<Node>, count: usize) => sim.add_node(out, graph, Dependencies::plain(nodes, count), NodeSpec::Unknown);
    cuSimulatedPeek @ 2000 (out: Ptr<u32>, address: Address) => out.receive(|| sim.peek(address));
}
}

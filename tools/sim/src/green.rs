//! Green contexts, and the multiprocessors that they are given.
//!
//! A green context has streams of its own, and shares all else with its primary context. As on an
//! H100, its handle is also the one that `cuCtxFromGreenCtx` gives.

use crate::boundary::Ptr;
use crate::boundary::layout::Resource;
use crate::call::Call;
use crate::context::ContextState;
use crate::device::{Device, MULTIPROCESSORS};
use crate::handle::{Context, ResourceDescriptor, Stream, null};
use crate::settings::SETTINGS;
use crate::state::Sim;
use crate::status::{Error, Res, require};
use crate::stream::NON_BLOCKING;

const DEFAULT_STREAM: u32 = 1;
/// Compute capability 9.0 groups multiprocessors in multiples of this.
const GROUP_ALIGNMENT: u32 = 8;

#[derive(Clone, Copy)]
pub struct GreenState {
    pub primary: Context,
    multiprocessors: u32,
}

/// Splits `input` into groups of at least `min_count`, or only counts them if `groups` is null.
pub fn split(
    groups: Ptr<Resource>,
    count: Ptr<u32>,
    input: Resource,
    remainder: Ptr<Resource>,
    min_count: u32,
) -> Res {
    let total = input.multiprocessors()?;
    if min_count > total {
        return Err(Error::InvalidResourceConfiguration);
    }
    let size = min_count.max(1).next_multiple_of(GROUP_ALIGNMENT).min(total);
    if groups.is_null() {
        return count.write(total / size);
    }
    let made = count.read()?.min(total / size);
    groups.write_all((0..made).map(|_| Resource::new(size)))?;
    remainder.write_if_given(Resource::new(total - made * size));
    count.write(made)
}

impl Sim {
    pub fn device_resource(&mut self, device: Device, resource_type: u32) -> Res<Resource> {
        self.device(device)?;
        Resource::check_type(resource_type).map(|()| Resource::new(MULTIPROCESSORS))
    }

    pub fn context_resource(&mut self, context: Context, resource_type: u32) -> Res<Resource> {
        let green = self.context(context)?.green;
        Resource::check_type(resource_type)?;
        Ok(Resource::new(green.map_or(MULTIPROCESSORS, |green| green.multiprocessors)))
    }

    pub fn describe_resources(&mut self, resources: &[Resource]) -> Res<ResourceDescriptor> {
        let total = resources.iter().map(Resource::multiprocessors).sum::<Res<u32>>()?;
        require((1..=MULTIPROCESSORS).contains(&total))?;
        Ok(self.resource_descriptors.insert(total))
    }

    pub fn green_create(
        &mut self,
        descriptor: ResourceDescriptor,
        device: Device,
        flags: u32,
    ) -> Res<Context> {
        require(flags == DEFAULT_STREAM)?;
        let multiprocessors = *self.resource_descriptors.get(descriptor)?;
        let primary = self.primary_retain(device)?;
        let inactive = ContextState::inactive(self.new_id(), device);
        let green = Some(GreenState { primary, multiprocessors });
        let context = self.contexts.insert(ContextState { active: true, green, ..inactive });
        self.contexts.get_mut(primary)?.green_contexts.push(context);
        Ok(context)
    }

    /// Refuses a context that is not green, or has been destroyed.
    pub fn green_context(&mut self, green: Context) -> Res<Context> {
        self.contexts.get(green)?.green.ok_or(Error::InvalidContext)?;
        self.context_or_current(green)
    }

    pub fn green_stream_create(
        &mut self,
        green: Context,
        flags: u32,
        priority: i32,
    ) -> Res<Stream> {
        require(flags == NON_BLOCKING)?;
        let context = self.green_context(green)?;
        let stream = self.stream_create_in(context, flags, priority)?;
        self.streams.get_mut(stream)?.from_green_stream_create = true;
        Ok(stream)
    }

    /// What `cuStreamGetCtx` answers. CUDA 12 has no answer for a `cuGreenCtxStreamCreate` stream.
    pub fn stream_context(&mut self, stream: Stream) -> Res<Context> {
        let state = self.stream(stream)?;
        let refused = state.from_green_stream_create && SETTINGS.driver_version < 13000;
        (!refused).then_some(state.context).ok_or(Error::NotSupported)
    }

    /// A stream's primary or created context, and its green context or null.
    pub fn stream_contexts(&mut self, stream: Stream) -> Res<(Context, Context)> {
        let context = self.stream(stream)?.context;
        let green = self.contexts.get(context)?.green;
        Ok(green.map_or((context, null()), |green| (green.primary, context)))
    }
}

impl Call {
    /// Does not wait for the context's work, since `cuda.h` does not promise that.
    pub fn green_destroy(&mut self, green: Context) -> Res {
        let context = self.green_context(green)?;
        self.abandon_captures(context);
        let state = self.contexts.get_mut(context)?;
        state.active = false;
        let device = state.device;
        self.primary_release(device)
    }
}

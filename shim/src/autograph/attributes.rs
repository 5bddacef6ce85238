//! Function attributes. Libraries set them again before every launch, so only a change counts.

use std::hash::BuildHasherDefault;
use std::sync::Mutex;

use graphwarden_core::hash::WordMap;

use super::queue;
use super::runs;
use crate::cuda::replay::{self, MAX_DYNAMIC_SHARED};
use crate::cuda::{ContextHandle, Device, FunctionHandle, Status, driver};
use crate::state::context::CONTEXTS;
use crate::sys::panics::{catch_panic, catching_panics};
use crate::sys::{lock, sabotage};

const MOST_VALUES: usize = 1 << 14;

/// One handle can mean a function in each context, or on each device.
type Scope = (Option<ContextHandle>, Option<Device>);

struct LastValue {
    scope: Scope,
    value: i32,
    /// The handle's `CUfunction` in that context, which is slow to ask for.
    function: Option<FunctionHandle>,
}

/// By handle and attribute.
static VALUES: Mutex<WordMap<(FunctionHandle, u32), Vec<LastValue>>> =
    Mutex::new(WordMap::with_hasher(BuildHasherDefault::new()));

static SETTING: Mutex<()> = Mutex::new(());

pub fn set(
    function: FunctionHandle,
    attribute: u32,
    value: i32,
    device: Option<Device>,
    real: impl FnOnce() -> Status,
) -> Status {
    if !super::is_active() {
        return real();
    }
    let scope = (driver::current_context(), device);
    let recall = || {
        sabotage::point("attribute");
        let values = lock(&VALUES);
        let known = values.get(&(function, attribute))?.iter().find(|it| it.scope == scope)?;
        Some((known.value, known.function))
    };
    let Some(last) = catch_panic(recall) else { return real() };
    if last.is_some_and(|(last, _)| last == value) {
        // In a run the call is left out: it would wait for the driver's lock during the worker's launch.
        return if runs::has_open_run() && !super::is_stopped() { Status::SUCCESS } else { real() };
    }
    super::flush(if device.is_some() { b"cuKernelSetAttribute" } else { b"cuFuncSetAttribute" });
    // The last value to be stored must be the last that the driver got.
    let _setting = lock(&SETTING);
    let status = real();
    if status == Status::SUCCESS {
        catching_panics(|| {
            let resolved = last.and_then(|(_, it)| it).or_else(|| replay::function_of(function));
            let handles = [function, resolved.unwrap_or(function)];
            // A kernel has a function in each context, and only the current one's can be asked for.
            let are_all = device.is_none() || (resolved.is_some() && CONTEXTS.all().len() <= 1);
            queue::exclusively(|producer, submitter| {
                // A function's limit on shared memory is no part of a graph.
                if producer.validated.invalidate_limits(are_all.then_some(handles))
                    && attribute != MAX_DYNAMIC_SHARED
                {
                    super::forget_launches(producer, submitter);
                }
            });
            let mut values = lock(&VALUES);
            if values.len() >= MOST_VALUES {
                values.clear();
            }
            // The two calls set one attribute, so neither's last value can be trusted after the other.
            for handle in handles {
                values.entry((handle, attribute)).and_modify(|all| {
                    all.retain(|other| other.scope.1.is_some() == device.is_some())
                });
            }
            let all = values.entry((function, attribute)).or_default();
            // The value belongs to the function or the device, whichever context sets it.
            all.retain(|other| other.scope.1 != device);
            all.push(LastValue { scope, value, function: resolved });
        });
    }
    status
}

pub fn clear() {
    lock(&VALUES).clear();
}

//! Function attributes. Libraries set them again before every launch, so only a change counts.

use std::hash::BuildHasherDefault;
use std::sync::Mutex;

use graphwarden_core::hash::WordMap;

use super::lanes;
use crate::boundary::cuda::{ContextHandle, Device, FunctionHandle, Status};
use crate::boundary::entry::{shield, shielded};
use crate::boundary::replay::MAX_DYNAMIC_SHARED;
use crate::objects::context::CONTEXTS;
use crate::{lock, sabotage};

const MOST_VALUES: usize = 1 << 14;

/// One handle can mean a function in each context, or on each device.
type Key = (FunctionHandle, u32, Option<ContextHandle>, Option<Device>);

static VALUES: Mutex<WordMap<Key, i32>> =
    Mutex::new(WordMap::with_hasher(BuildHasherDefault::new()));

pub fn set(
    function: FunctionHandle,
    attribute: u32,
    value: i32,
    device: Option<Device>,
    real: impl FnOnce() -> Status,
) -> Status {
    let Some(api) = super::api().filter(|_| super::is_engaged()) else { return real() };
    let key = (function, attribute, api.current_context(), device);
    let is_same = || {
        sabotage::point("attribute");
        lock(&VALUES).get(&key) == Some(&value)
    };
    if shield(is_same) != Some(false) {
        return real();
    }
    super::interrupt();
    let status = real();
    if status == Status::SUCCESS {
        shielded(|| {
            let resolved = api.function_of(function);
            let handles = [function, resolved.unwrap_or(function)];
            // A kernel has a function in each context, and only the current one's can be asked for.
            let are_all = device.is_none() || (resolved.is_some() && CONTEXTS.all().len() <= 1);
            lanes::visit_all(|lane| {
                lane.attribute_set(are_all.then_some(handles), attribute == MAX_DYNAMIC_SHARED)
            });
            let mut values = lock(&VALUES);
            if values.len() >= MOST_VALUES {
                values.clear();
            }
            // The two calls set one attribute, so neither's last value can be trusted after the other.
            values.retain(|other, _| {
                device.is_some() == other.3.is_some()
                    || other.1 != attribute
                    || !handles.contains(&other.0)
            });
            values.insert(key, value);
        });
    }
    status
}

pub fn forget() {
    lock(&VALUES).clear();
}

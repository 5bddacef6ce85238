//! Kernels: who they are, and what their arguments may point to.

use std::sync::Arc;

use graphwarden_core::event::KernelNamed;
use graphwarden_core::graph::Access;
use graphwarden_core::hash::{ByteHasher, KernelId, Op};

use super::registry::{Cache, Object, Registry, Retired};
use crate::boundary::arguments::{self, Parameter};
use crate::boundary::cuda::{FunctionHandle, KernelNodeV1};
use crate::boundary::driver;
use crate::memory::index::Span;
use crate::thread::Out;

pub static KERNELS: Registry<FunctionHandle, Kernel> = Registry::new();

pub struct Kernel {
    retired: Retired,
    id: KernelId,
    /// Empty where the driver cannot tell.
    layout: Box<[Parameter]>,
}

impl Object for Kernel {
    fn retired(&self) -> &Retired {
        &self.retired
    }
}

#[derive(Default)]
pub struct Kernels(Cache<FunctionHandle, Kernel>);

impl Kernels {
    /// Hashes a launch, and adds its argument words that lie within `span` to `accesses`.
    #[inline]
    pub fn describe(
        &mut self,
        launch: &KernelNodeV1,
        span: Span,
        accesses: &mut Vec<Access>,
        out: &mut Out,
    ) -> Option<Op> {
        let handle = launch.function;
        let kernel = self.0.get(handle, || KERNELS.get(handle).or_else(|| learn(handle, out)))?;
        let mut hasher = ByteHasher::default();
        arguments::for_each(&kernel.layout, launch.parameters, launch.extra, |argument| {
            hasher.write(argument);
            if !span.is_empty() {
                let words =
                    argument.as_chunks::<8>().0.iter().map(|word| u64::from_le_bytes(*word));
                let inferred = argument.len() > 8;
                accesses.extend(
                    words
                        .filter(|&word| span.holds(word))
                        .map(|address| Access { address, inferred }),
                );
            }
        });
        Some(Op::kernel(kernel.id, launch.geometry, hasher.finish()))
    }
}

#[cold]
fn learn(handle: FunctionHandle, out: &mut Out) -> Option<Arc<Kernel>> {
    if handle.0 == 0 {
        return None;
    }
    let (name, layout) = driver::describe_kernel(handle);
    // A driver that can describe kernels, and not this one, is about to refuse the handle.
    if name.is_none() && layout.is_none() && driver::describes_parameters() {
        return None;
    }
    let name = name.unwrap_or_else(|| format!("{:#x}", handle.0).into_bytes());
    let id = KernelId::of(&name);
    out.emit_named(&KernelNamed { kernel: id }, &name);
    let kernel =
        Kernel { retired: Retired::default(), id, layout: layout.unwrap_or_default().into() };
    Some(KERNELS.get_or_insert(handle, || Arc::new(kernel)))
}

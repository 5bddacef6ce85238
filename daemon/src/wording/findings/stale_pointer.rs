//! `stale-pointer`, and `host-source-changed` for a pinned block that went back to its cache.

use graphwarden_core::event::{MemoryKind, Origin, Reuse};

use crate::detectors::found::Found;
use crate::detectors::process::stale_pointer::{Doubt, StaleLaunch};
use crate::finding::Operation;
use crate::framework::Framework::{CuPy, Inductor, PyTorch, Vllm};
use crate::state::ProcessState;
use crate::units::duration;
use crate::wording::blocks::{Api, kernel_name};
use crate::wording::page::Page;
use crate::wording::phrases::{MAY_BE_END, block, call, subject};
use crate::wording::text::{Describe, Text};

pub const PAGE: Page = Page {
    order: 30,
    headline: "A graph is launched that names freed memory.",
    meaning: "A graph keeps the addresses that it was built with, and does not keep their memory \
        alive. After a free, each replay reads or writes whatever is there now, often with no error.",
    calls: &[
        "kernel<<<..., s>>>(p);        // captured",
        "cudaFree(p);",
        "cudaMalloc(&p, larger);       // a workspace grows",
        "cudaGraphLaunch(exec, s);     // still uses the old address",
    ],
    detection: "It keeps the allocations that each executable names, through updates, and reports \
        a launch after one of them was freed, even before the capture. That is an error, or a \
        warning if a block of the same size is back at the address. It is a note if the same call \
        site allocated that block, if virtual or registered memory is back, or if the only evidence \
        is an end pointer or a word inside a struct that is no allocation's base. A block of \
        PyTorch's or CuPy's allocator, or of one that uses the C API, is freed once it is back in \
        that allocator, unless its pool is kept for graphs. Under `--verify`, a kernel that gets a \
        table of pointers which the host has uploaded names their blocks too. That is an inferred \
        warning, since it need not read every entry.",
    thresholds: &[],
    repair: None,
    fix: "Keep the memory for as long as the graph is launched, or update or recapture the graph \
        when the memory is replaced. Give a shared workspace its largest size before the first \
        capture.",
    advice: &[
        (
            &[PyTorch, Inductor, Vllm],
            "A graph does not keep alive the tensors made outside its capture: hold a reference to \
             each, and change it with copy_() instead of rebinding it. A dropped tensor's memory \
             can go back to the driver much later, in torch.cuda.empty_cache(), which every \
             torch.cuda.graph() block calls.",
        ),
        (
            &[CuPy],
            "A cupy.cuda.Graph does not keep its arrays alive: hold a reference to each for as long \
             as it is launched. A dropped array's memory can go back to the driver much later, as \
             in the pool's free_all_blocks().",
        ),
    ],
};

impl Describe for StaleLaunch {
    fn describe(&self, _: &Found, state: &ProcessState) -> Text {
        let Self { stale, names, .. } = self;
        let (kind, allocated, freed) = match stale.memory {
            MemoryKind::MANAGED => ("managed", "allocated", "freed"),
            MemoryKind::PINNED | MemoryKind::CACHED_PINNED => ("pinned", "allocated", "freed"),
            MemoryKind::REGISTERED => ("host", "registered", "unregistered"),
            MemoryKind::MAPPED => ("virtual", "mapped", "unmapped"),
            MemoryKind::POOLED => ("stream-ordered", "allocated", "freed"),
            MemoryKind::GRAPH => ("graph", "allocated", "freed"),
            MemoryKind::CACHED => ("cached", "allocated", "freed"),
            MemoryKind::IMPORTED => ("another process's", "opened", "closed"),
            _ => ("device", "allocated", "freed"),
        };
        let earlier = |what: String, origin: Origin| match origin.time {
            0 => call(what, origin, names),
            time => {
                let ago = duration(stale.launched.time.saturating_sub(time) as f64);
                call(format!("{what}, {ago} before the launch"), origin, names)
            }
        };
        let (graph, user) = (stale.exec.0, subject(stale.use_kind, stale.kernel, names));
        let launch = call(
            format!("graph {graph} was launched, naming {:#x}", stale.address),
            stale.launched,
            names,
        );
        let mut operations = vec![
            earlier(format!("{} was {allocated}", sized(stale.bytes, stale.base)), stale.allocated),
            earlier(format!("graph {graph} was captured or made"), stale.built),
            earlier(format!("the memory was {freed}"), stale.freed),
        ];
        let was_freed_first = (1..stale.built.time).contains(&stale.freed.time);
        let (when, cause, fix) = if was_freed_first {
            operations.swap(1, 2);
            (
                "before",
                "The graph was given a pointer to memory that was already gone.",
                "Give the graph a pointer to live memory, and keep that for as long as the graph is launched.",
            )
        } else {
            (
                "after",
                "A graph keeps the addresses that it was built with, and this one was not updated.",
                "Keep the memory for as long as the graph is launched, or update the graph when it is replaced.",
            )
        };
        let (kernel, stream) = (names.kernel(stale.kernel), Some(names.stream(stale.stream)));
        operations.push(Operation { kernel, stream, ..launch });
        if stale.reallocated.time != 0 {
            operations
                .push(earlier(format!("the address was {allocated} again"), stale.reallocated));
        }
        let text = Text {
            summary: format!(
                "{user} in a graph names {kind} memory that was {freed} {when} the graph was built"
            ),
            operations,
            cause: cause.into(),
            cost: cost(self).into(),
            action: Some("Reported only: no edge cures it.".into()),
            fix: fix.into(),
            ..Text::default()
        };
        let is_of_framework = self.is_cached() && state.identity.follows_framework();
        if stale.table_entry != 0 {
            let upload =
                format!("its address was uploaded to a table, at {:#x}", stale.table_entry);
            let api = is_of_framework.then(|| Api::of(state, &[stale.kernel], names));
            through_table(self, api, earlier(upload, stale.uploaded), text)
        } else if is_of_framework || stale.memory == MemoryKind::CACHED_PINNED || is_output(self) {
            in_frameworks_words(self, Api::of(state, &[stale.kernel], names), text)
        } else {
            text
        }
    }
}

/// `api` is the framework whose block it was.
fn through_table(
    launch: &StaleLaunch,
    api: Option<Api>,
    upload: Operation,
    mut text: Text,
) -> Text {
    let stale = &launch.stale;
    let (one, noun) = api.map_or(("a block", "block"), |api| (api.a_noun(), api.noun()));
    text.operations.insert(1, upload);
    for operation in text.operations.iter_mut().filter(|it| api.is_some() && it.kernel.is_some()) {
        operation.kernel = kernel_name(stale.kernel, &launch.names);
    }
    Text {
        summary: format!(
            "a graph is launched after {one} was freed whose address is in a table that it reads"
        ),
        cause: format!(
            "A kernel of the graph gets a table of pointers, which does not keep the {noun} alive, and has not been written since."
        ),
        cost: format!("None if the kernel never follows that entry. {}", text.cost),
        fix: format!(
            "Keep the {noun} of #1 alive for as long as the graph is launched, or upload the table again when it is replaced."
        ),
        omits_advice: true,
        ..text
    }
}

/// Whether the block was allocated in the graph's own capture.
fn is_output(launch: &StaleLaunch) -> bool {
    launch.is_cached() && (1..launch.stale.allocated.time).contains(&launch.stale.built.time)
}

fn in_frameworks_words(launch: &StaleLaunch, api: Api, mut text: Text) -> Text {
    let (stale, noun) = (&launch.stale, api.noun());
    for operation in text.operations.iter_mut().filter(|operation| operation.kernel.is_some()) {
        operation.kernel = kernel_name(stale.kernel, &launch.names);
    }
    let refill = match api {
        Api::PyTorch => "Put new data into it with copy_() instead of binding its name to another.",
        Api::CuPy => {
            "Put new data into it with array[...] = new instead of binding its name to another."
        }
        Api::Cuda => "Copy new data into it instead of replacing it.",
    };
    let keep = format!("Keep the {noun} of #1 alive for as long as the graph is launched.");
    (text.summary, text.fix) = if stale.memory == MemoryKind::CACHED_PINNED {
        (
            format!("a graph is launched after a pinned {noun} that it names was freed"),
            format!(
                "Make the pinned {noun} before the capture, and keep it for as long as the graph is launched. {refill}"
            ),
        )
    } else if is_output(launch) {
        (
            format!("a graph is launched after {} that it writes was freed", api.a_noun()),
            format!("{keep} It was allocated in the capture, so every launch writes it."),
        )
    } else {
        (
            format!("a graph is launched after {} that it names was freed", api.a_noun()),
            format!("{keep} {refill}"),
        )
    };
    text.cause =
        format!("A graph keeps the address of {}, and does not keep it alive.", api.a_noun());
    Text { omits_advice: true, ..text }
}

fn cost(launch: &StaleLaunch) -> &'static str {
    match (launch.doubt, launch.stale.reuse) {
        (Doubt::MappedAgain, _) => "None if that is meant: the address has memory behind it again.",
        (Doubt::MayBePadding, _) => "None if the word is only padding in a struct argument.",
        (Doubt::MayBeEnd, _) => MAY_BE_END,
        (Doubt::SameCallSite, _) => {
            "None if the graph is meant to use the new block, which comes from the same call and has the same address and size."
        }
        (_, Reuse::NONE) if launch.is_cached() => {
            "Nothing faults, since the allocator keeps the memory. The graph reads or writes whatever gets the block next."
        }
        (_, Reuse::NONE) => "The launch can fault, or touch whatever gets the address next.",
        (_, Reuse::SAME_BLOCK) => {
            "A block of the same size has the address now. Unless the graph is meant to use that one, it reads and \
             writes another owner's data."
        }
        _ => "Another allocation has the address now, and the graph reads or writes its data.",
    }
}

fn sized(bytes: u64, base: u64) -> String {
    if bytes == 0 {
        format!("a block at {base:#x}")
    } else {
        format!("a block of {}", block(bytes, base))
    }
}

//! The reference, and the scenarios about ordering and lifetime.

use super::scenario;
use crate::driver::CONDITIONAL_DRIVER;
use crate::scenarios::Body::{self, Alone, Rigged};
use crate::scenarios::memory_nodes::{Filler, Made, alloc_node, free_node};
use crate::scenarios::{Fault, Scenario, hazards, lifetime, races, reference};

pub static SCENARIOS: &[Scenario] = &[
    scenario(
        "reference",
        "The kernels against float64 references, on fresh random input",
        Alone(reference::run),
    ),
    late_allocation(
        "alloc-race",
        "A graph fills a block that another stream has not allocated yet",
        Rigged(races::alloc_race),
    ),
    early_free(
        "free-race",
        "A block is freed and reused while a graph on another stream reads it",
        Rigged(races::free_race),
    ),
    late_allocation(
        "eager-race",
        "A kernel fills a block that another stream has not taken from its pool yet",
        Rigged(races::eager_race),
    ),
    scenario(
        "same-stream",
        "A 128-byte allocation and the graph that fills it share a stream, as in MLX",
        Rigged(races::same_stream),
    ),
    scenario(
        "branches",
        "Six parallel kernels fill separate parts of a block allocated on their stream",
        Rigged(races::branches),
    ),
    Scenario {
        notes: &["alloc-not-ordered"],
        repair: Some("edges"),
        ..scenario(
            "flag-order",
            "Two streams are ordered by a flag in mapped memory, which no call shows",
            Rigged(races::flag_order),
        )
    },
    late_allocation(
        "alloc-node",
        "In a built graph, a kernel has no path from its block's allocation node",
        Rigged(|rig| alloc_node(rig, Filler::Kernel, Made::Once)),
    ),
    late_allocation(
        "alloc-node-child",
        "The same, with the kernel in a child graph",
        Rigged(|rig| alloc_node(rig, Filler::InChildGraph, Made::Once)),
    ),
    Scenario {
        oldest_driver: CONDITIONAL_DRIVER,
        ..late_allocation(
            "alloc-node-conditional",
            "The same, with the kernel in the body of a conditional node",
            Rigged(|rig| alloc_node(rig, Filler::InConditionalBody, Made::Once)),
        )
    },
    late_allocation(
        "alloc-node-struct",
        "The same, with an interior pointer inside a struct argument",
        Rigged(|rig| alloc_node(rig, Filler::Packed, Made::Once)),
    ),
    late_allocation(
        "alloc-node-update",
        "The same, with a new graph updating the executable in every round",
        Rigged(|rig| alloc_node(rig, Filler::Kernel, Made::EveryRound)),
    ),
    early_free(
        "free-node",
        "In a captured graph, a free node has no path from a forked stream's reader",
        Rigged(|rig| free_node(rig, Made::Once)),
    ),
    early_free(
        "free-node-update",
        "The same, with a new capture updating the executable in every round",
        Rigged(|rig| free_node(rig, Made::EveryRound)),
    ),
    Scenario {
        fault: Fault::WrongData,
        ..stale(
            "stale-stream-ordered",
            "A graph reads a block that was freed and now belongs to another owner",
            Rigged(lifetime::stale_stream_ordered),
        )
    },
    stale(
        "stale-plain",
        "A graph names freed device memory; its kernel touches none of it (n = 0)",
        Rigged(lifetime::stale_plain),
    ),
    stale(
        "stale-pinned",
        "A graph names freed pinned memory; its kernel touches none of it (n = 0)",
        Rigged(lifetime::stale_pinned),
    ),
    stale(
        "stale-unmapped",
        "A graph names unmapped virtual memory; its kernel touches none of it (n = 0)",
        Rigged(lifetime::stale_unmapped),
    ),
    Scenario {
        notes: &["stale-pointer"],
        ..scenario(
            "remapped",
            "Virtual memory under a graph is unmapped and mapped again, which is legal",
            Rigged(lifetime::remapped),
        )
    },
    Scenario {
        fault: Fault::Latent,
        findings: &["pageable-copy-in-graph"],
        ..scenario(
            "pageable-copy",
            "A copy node rereads ordinary host memory at every replay",
            Rigged(lifetime::pageable_copy),
        )
    },
    Scenario {
        fault: Fault::WrongData,
        findings: &["graph-memory-leak"],
        ..scenario(
            "graph-leak",
            "A graph never frees what it allocates, so every relaunch is refused",
            Rigged(lifetime::graph_leak),
        )
    },
    Scenario {
        findings: &["unordered-nodes"],
        ..hazard(
            "unordered-copies",
            "A memset node and a copy node write one buffer with no path between them",
            Rigged(hazards::copies),
        )
    },
    Scenario {
        notes: &["unordered-nodes"],
        ..hazard(
            "unordered-kernels",
            "So do two kernels, whose mangled names show that they write",
            Rigged(hazards::mangled_kernels),
        )
    },
    Scenario {
        repair: Some("serialize"),
        ..hazard(
            "unordered-opaque",
            "So do two kernels with C names, which show nothing",
            Rigged(hazards::opaque_kernels),
        )
    },
];

const fn late_allocation(name: &'static str, summary: &'static str, body: Body) -> Scenario {
    Scenario {
        fault: Fault::WrongData,
        findings: &["alloc-not-ordered"],
        repair: Some("edges"),
        ..scenario(name, summary, body)
    }
}

const fn early_free(name: &'static str, summary: &'static str, body: Body) -> Scenario {
    Scenario { findings: &["free-not-ordered"], ..late_allocation(name, summary, body) }
}

const fn stale(name: &'static str, summary: &'static str, body: Body) -> Scenario {
    Scenario { fault: Fault::Latent, findings: &["stale-pointer"], ..scenario(name, summary, body) }
}

const fn hazard(name: &'static str, summary: &'static str, body: Body) -> Scenario {
    Scenario { fault: Fault::WrongData, repair: Some("hazards"), ..scenario(name, summary, body) }
}

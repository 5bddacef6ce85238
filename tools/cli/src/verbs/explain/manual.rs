//! The manual's entry for each finding. Thresholds are named, never quoted, since they can be set.

use graphwarden_core::finding::FindingId;

pub struct Entry {
    /// Short enough to share a line with the longest id.
    pub headline: &'static str,
    pub meaning: &'static str,
    /// The faulty sequence. Its lines are printed as they are.
    pub calls: &'static [&'static str],
    pub detection: &'static str,
    pub thresholds: &'static [&'static str],
    pub repair: Option<&'static str>,
    pub fix: &'static str,
}

pub fn entry(id: FindingId) -> Entry {
    match id {
        FindingId::AllocNotOrdered => ALLOC_NOT_ORDERED,
        FindingId::FreeNotOrdered => FREE_NOT_ORDERED,
        FindingId::StalePointer => STALE_POINTER,
        FindingId::UnorderedNodes => UNORDERED_NODES,
        FindingId::PageableCopyInGraph => PAGEABLE_COPY_IN_GRAPH,
        FindingId::GraphMemoryLeak => GRAPH_MEMORY_LEAK,
        FindingId::WarmupResetStorm => WARMUP_RESET_STORM,
        FindingId::GraphStarvation => GRAPH_STARVATION,
        FindingId::LatencyCollapse => LATENCY_COLLAPSE,
        FindingId::InstantiateChurn => INSTANTIATE_CHURN,
        FindingId::GraphGrowth => GRAPH_GROWTH,
        FindingId::CaptureBroken => CAPTURE_BROKEN,
        FindingId::WorkEscapedCapture => WORK_ESCAPED_CAPTURE,
        FindingId::GraphSharedAcrossThreads => GRAPH_SHARED_ACROSS_THREADS,
        FindingId::Crash => CRASH,
    }
}

const ALLOC_NOT_ORDERED: Entry = Entry {
    headline: "A use can run before its allocation.",
    meaning: "cudaMallocAsync returns an address at once, but the memory belongs to the program \
        only when its stream gets there. Until then earlier work may still be using the block, so \
        a use that does not wait corrupts that work or is overwritten by it.",
    calls: &[
        "cudaMallocAsync(&p, n, a);    // reuses a block that stream a is still writing",
        "cudaGraphLaunch(uses_p, b);   // nothing makes b wait for a",
    ],
    detection: "It follows the order that streams, events and waits give, and looks for the \
        address in copies, memsets and kernel arguments. An unordered use is an error if the \
        allocation was still pending, and a note if the program may order it by means that cannot \
        be seen. Inside a graph, a use needs a path from its allocation node.",
    thresholds: &[],
    repair: Some(
        "`edges`, which is on unless --observe is given, makes the later stream or node wait for \
        the allocation. A wait that stalls is \
        released, and not inserted in that place again.",
    ),
    fix: "Call cudaEventRecord after the allocation, and cudaStreamWaitEvent on the other stream \
        before the use; or put both on one stream. In a graph, make the node depend on the \
        allocation node.",
};

const FREE_NOT_ORDERED: Entry = Entry {
    headline: "A free can run before a use has finished.",
    meaning: "cudaFreeAsync waits only for its own stream. The pool can then hand the block to the \
        next allocation while another stream still uses it.",
    calls: &[
        "cudaGraphLaunch(uses_p, b);",
        "cudaFreeAsync(p, a);          // nothing makes a wait for b",
        "cudaMallocAsync(&q, n, a);    // q is the block that b still uses",
    ],
    detection: "It follows the order that streams, events and waits give, from each use to the \
        free. An unordered free is an error if a use was still pending, and a note if the program \
        may order it by means that cannot be seen. Inside a graph, every use needs a path to the \
        free node.",
    thresholds: &[],
    repair: Some(
        "`edges`, which is on unless --observe is given, puts the free off until the uses have \
        finished, or makes a free node wait for them.",
    ),
    fix: "Call cudaEventRecord after the last use, and cudaStreamWaitEvent on the freeing stream \
        before the free; or free on the stream that uses the memory. In a capture, join forked \
        streams before the free.",
};

const STALE_POINTER: Entry = Entry {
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
        is an end pointer or a word inside a struct that is no allocation's base. Memory that only \
        went back to a framework's own pool is not seen to be freed.",
    thresholds: &[],
    repair: None,
    fix: "Keep the memory for as long as the graph is launched, or update or recapture the graph \
        when the memory is replaced. Give a shared workspace its largest size before the first \
        capture.",
};

const UNORDERED_NODES: Entry = Entry {
    headline: "Two nodes with no path between them share a buffer, and one writes it.",
    meaning: "Nodes that no edges order may run in either order, or at once. If they touch the \
        same bytes, the result depends on timing.",
    calls: &[
        "cudaGraphAddKernelNode(&a, graph, NULL, 0, &writes_p);",
        "cudaGraphAddKernelNode(&b, graph, NULL, 0, &reads_p);    // no dependency on a",
    ],
    detection: "It compares the pointers of nodes that have no path between them. Copies or \
        memsets that overlap are an error. A kernel whose pointer meets another's is a note, since \
        the two may touch different elements. A kernel counts as writing through a parameter that \
        its mangled name shows to point to something not const.",
    thresholds: &[],
    repair: Some(
        "--repair hazards orders such pairs as they were added. --repair serialize puts all nodes \
        one after another: output that stays wrong under it is no race between nodes.",
    ),
    fix: "Make the later node depend on the earlier one. In a capture, have its stream wait for an \
        event recorded after the earlier node.",
};

const PAGEABLE_COPY_IN_GRAPH: Entry = Entry {
    headline: "A copy node rereads ordinary host memory at every replay.",
    meaning: "A captured copy keeps the address of its source, not the bytes. Once a local \
        variable or a short-lived vector is gone, each replay copies whatever has taken its place.",
    calls: &[
        "{ std::vector<int> shape = ...;",
        "  cudaMemcpyAsync(p, shape.data(), n, cudaMemcpyHostToDevice, s); }    // captured",
        "cudaGraphLaunch(exec, s);     // reads the freed vector",
    ],
    detection: "It warns when a graph is launched with a copy node whose source is host memory \
        that is neither pinned nor registered. It cannot see whether that memory is still alive, \
        but a static source is only a note.",
    thresholds: &[],
    repair: None,
    fix: "Copy from pinned memory (cudaMallocHost) that lives as long as the graph, or copy \
        outside the graph.",
};

const GRAPH_MEMORY_LEAK: Entry = Entry {
    headline: "Memory that a graph allocates is never freed.",
    meaning: "A captured cudaMallocAsync allocates at every launch, and destroying the graph does \
        not free that memory. While it is allocated, the driver refuses to launch the graph again.",
    calls: &[
        "cudaMallocAsync(&p, n, s);    // captured, with no cudaFreeAsync",
        "cudaGraphLaunch(exec, s);",
        "cudaGraphExecDestroy(exec);   // p stays allocated",
    ],
    detection: "It follows the memory of each allocation node from launch to free. It warns when \
        the driver refuses a relaunch for this reason, or when launches keep leaving memory behind \
        whose executable is gone. Other graph memory that is still allocated at the end is a note.",
    thresholds: &[],
    repair: None,
    fix: "Free it inside the capture, or after each launch. To launch again without that, \
        instantiate with cudaGraphInstantiateFlagAutoFreeOnLaunch, and free it after the last launch.",
};

const WARMUP_RESET_STORM: Entry = Entry {
    headline: "Recurring variants keep displacing each other from one key.",
    meaning: "A graph cache gives one slot (a key) to work of several shapes (variants). Each \
        switch discards the graph, runs eagerly to warm up, and captures again, so the program \
        keeps paying for graphs that it hardly replays.",
    calls: &[
        "batch 1:  cudaGraphLaunch",
        "batch 4:  every kernel launched eagerly    // same key, other shape: a reset",
        "batch 1:  every kernel launched eagerly    // warming up again",
        "batch 1:  capture, update, launch          // and so on, every round",
    ],
    detection: "It cuts each stream's work into steps, and hashes their kernels and launch \
        geometry into variants. It warns when the same variants are captured again after resets, \
        `repeats` times within `window` steps. Resets alone are healthy: every prefill is one. The \
        cost is what the eager and captured steps took beyond the same variants' replays. \
        Below `loss` of the time, or `least-loss` in all, it is a note. Tests that each capture a \
        graph of their own are no storm.",
    thresholds: &["repeats", "window", "loss", "least-loss"],
    repair: None,
    fix: "Key the graph cache by all that varies (batch size, shapes), so that each variant keeps \
        its own graph.",
};

const GRAPH_STARVATION: Entry = Entry {
    headline: "A recurring step stays eager.",
    meaning: "The same work is launched kernel by kernel, over and over, where a graph could \
        replay it. Graphs may be off, a cache may have given up on them, or shapes may alternate so \
        strictly that no warmup ever ends. No graph call is made, so nothing fails.",
    calls: &[
        "batch 1:  every kernel launched eagerly    // would be captured if it came twice in a row",
        "batch 4:  every kernel launched eagerly    // warmup starts over",
        "batch 1:  every kernel launched eagerly    // and so on, with no capture",
    ],
    detection: "A variant (a step's kernels and launch geometry) ran eagerly `starved` times with \
        no graph between. That is a warning if it used to be replayed, or if variants alternate on \
        a stream that replays nothing while the process replays elsewhere, and in either case at a \
        cost of `loss` of the time and `least-loss` in all. Otherwise it is a note, since eager \
        launches may be intended. The report tells a key that recovers from one that never replays \
        again.",
    thresholds: &["starved", "loss", "least-loss"],
    repair: None,
    fix: "Count warmup for each variant, and keep a graph for each. Never turn graphs off for good \
        after a burst of changes. If nothing is ever replayed, check that graphs are compiled in \
        and switched on.",
};

const LATENCY_COLLAPSE: Entry = Entry {
    headline: "A variant runs far slower than it has before.",
    meaning: "Steps with the same kernels and launch geometry (a variant) have become much slower. \
        Most often the variant has lost its graph, and the host now launches each kernel or \
        captures it again.",
    calls: &[
        "batch 1:  cudaGraphLaunch                  // fast",
        "batch 4:  ...                              // takes over the cache slot",
        "batch 1:  every kernel launched eagerly    // the same work, now slow",
    ],
    detection: "It times each step from its first submission until the host sees it finish, and \
        reports when most of a variant's recent steps are slow. It is a warning if they are eager \
        or captured and take `slow` times as long as its replays, at a cost of `loss` of the time \
        and `least-loss` in all. It is a note if they cost less, or take `drift` times its own best \
        in the same mode, which more data or a busier machine can also cause.",
    thresholds: &["slow", "drift", "loss", "least-loss"],
    repair: None,
    fix: "For a warning, keep this variant's graph while other shapes run, and go on replaying it. \
        For a note, if the work did not grow, look for other users of the GPU or the CPU, and for \
        throttling.",
};

const INSTANTIATE_CHURN: Entry = Entry {
    headline: "The same structure is instantiated again and again.",
    meaning: "Instantiating costs far more than a replay or an update. A graph that is rebuilt for \
        each launch can be slower than no graph.",
    calls: &[
        "for (;;) {",
        "    cudaStreamBeginCapture(s, mode); step(s); cudaStreamEndCapture(s, &graph);",
        "    cudaGraphInstantiate(&exec, graph, 0);    // the same kernels as last time",
        "    cudaGraphLaunch(exec, s);",
        "    cudaGraphExecDestroy(exec);",
        "}",
    ],
    detection: "It counts rounds of instantiating a structure (kernels and edges) that it has \
        already seen, and reports `repeats` of them within `window` replays. That is a \
        warning when building takes at least `loss` of those steps' time and `least-loss` in all, \
        and otherwise a note. A start-up phase (`startup`) that gives way to replay is no warning, \
        and nor are tests that each capture a graph of their own. The report says whether kernels, \
        geometry or arguments differed between the graphs.",
    thresholds: &["repeats", "window", "loss", "least-loss", "startup"],
    repair: None,
    fix: "If nothing differed, keep the executable and launch it again. If arguments or grids \
        differed, apply them with cudaGraphExecUpdate, or read what changes from a buffer at a \
        fixed address. For a few recurring shapes, keep an executable for each.",
};

const GRAPH_GROWTH: Entry = Entry {
    headline: "Live graphs pile up while most are duplicates or idle.",
    meaning: "Every executable holds memory until it is destroyed. A cache whose keys keep \
        changing, and which evicts nothing, grows until memory runs out.",
    calls: &[
        "key = address_of(input);                        // differs at every step",
        "cudaGraphInstantiate(&cache[key], graph, 0);    // never destroyed",
        "cudaGraphLaunch(cache[key], s);                 // never launched again",
    ],
    detection: "The number of live executables reached a new high in `live-graphs` separate rounds \
        and is still rising, and most of them are idle or duplicates. Many captures at start-up \
        followed by replay are healthy, so a running process gets only a note until the growth has \
        lasted `startup` seconds.",
    thresholds: &["live-graphs", "startup"],
    repair: None,
    fix: "Key the cache by what the graph depends on, not by addresses or counters, and pad shapes \
        to a few sizes. Bound the cache, and call cudaGraphExecDestroy on what it evicts.",
};

const CAPTURE_BROKEN: Entry = Entry {
    headline: "A call, from this thread or another, invalidated a capture.",
    meaning: "Event queries, cudaStreamSynchronize, cudaMalloc, cudaFree, destroying an executable \
        and unloading a module break their own thread's capture unless it is relaxed, and another \
        thread's if that is in global mode. A wait for the whole device, or for the capturing \
        stream, breaks any capture. The error surfaces later, often in a thread that did no wrong.",
    calls: &[
        "thread 1:  cudaStreamBeginCapture(s, cudaStreamCaptureModeGlobal);",
        "thread 2:  cudaEventQuery(e);                   // refused, and invalidates the capture",
        "thread 1:  cudaStreamEndCapture(s, &graph);     // fails",
    ],
    detection: "It watches the calls made while a capture is open, and the capture's status, since \
        some calls succeed and still invalidate it. It names the first offending call with its \
        thread and stack, beside the capture's start, and folds the later errors into it. A forked \
        stream that was not joined by the end is named as well.",
    thresholds: &[],
    repair: Some(
        "--repair capture runs another thread's harmless calls in relaxed mode, holds its \
        device-wide wait until the capture ends (with a time limit), and puts off frees and \
        destroys that arrive during the capture.",
    ),
    fix: "Move the call out of the capture, and join every forked stream before its end. If the \
        call is another thread's, capture with cudaStreamCaptureModeThreadLocal, and replace \
        cudaDeviceSynchronize there by a wait for that thread's own stream.",
};

const WORK_ESCAPED_CAPTURE: Entry = Entry {
    headline: "The graph lacks work that was issued during its capture.",
    meaning: "Only work on the capturing stream, and on streams forked from it, goes into the \
        graph. Other work runs once, at capture time. Replays then skip it: they are faster, \
        wrong, and give no error.",
    calls: &[
        "cudaStreamBeginCapture(s, mode);    // s is non-blocking",
        "first<<<grid, block, 0, s>>>(p);",
        "second<<<grid, block>>>(p);         // the default stream: runs now, and is not captured",
        "cudaStreamEndCapture(s, &graph);    // succeeds",
    ],
    detection: "It reports work that the capturing thread sent to a stream outside the capture, \
        and calls that were refused while the capture survived.",
    thresholds: &[],
    repair: None,
    fix: "Pass the capturing stream to every launch, copy and library handle. Bring another stream \
        into the capture by having it wait for an event recorded there. Do work that is meant to \
        run only once before the capture begins.",
};

const GRAPH_SHARED_ACROSS_THREADS: Entry = Entry {
    headline: "Two threads were inside calls on one graph object at once.",
    meaning: "The driver does not lock graph objects. Calls that overlap on one graph or \
        executable can corrupt it, hang or crash, differently in each run.",
    calls: &[
        "thread 1:  cudaGraphAddKernelNode(&a, graph, ...);",
        "thread 2:  cudaGraphAddKernelNode(&b, graph, ...);    // before the first has returned",
    ],
    detection: "It reports a call on a graph or executable that begins while another thread is \
        still inside one on the same object, and names both threads. Handing a graph from one \
        thread to another is fine.",
    thresholds: &[],
    repair: Some("--repair locks makes the calls on one graph object take turns."),
    fix: "Give each thread its own graph and executable, or hold a mutex round every call on a \
        shared one.",
};

const CRASH: Entry = Entry {
    headline: "The process died by a signal, or CUDA failed for good.",
    meaning: "The process was ended by a fatal signal, or got a sticky CUDA error, after which its \
        context is unusable. The cause may be an earlier call, another thread, or host code that \
        has nothing to do with CUDA.",
    calls: &[
        "thread 1:  cudaDeviceSynchronize();             // the first failed call",
        "thread 2:  cudaStreamEndCapture(s, &graph);     // fails because of it",
        "thread 2:  abort();                             // all that the user sees",
    ],
    detection: "Each thread's latest calls are kept in memory that outlives the process, even \
        after SIGKILL. The report shows them, who was inside the driver, open captures, graphs in \
        flight, and the first failed call or that none failed. For a signal that can be caught it \
        adds the faulting thread and its stack. The program's own handlers, core dump and exit \
        status stay as they were.",
    thresholds: &[],
    repair: None,
    fix: "Start from the first failed call and from the report's other findings, not from the last \
        error. If no call failed, start from the faulting thread's stack, and look for host state \
        that threads share without a lock.",
};

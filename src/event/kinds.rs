//! Every kind of event, by its number.
//!
//! A kind's number and fields never change; fields may be added at the end, where zero must
//! mean "not known". Times are nanoseconds of the monotonic clock.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::codes::*;
use super::fields::*;
use super::{GapKind, Payload, events, zero_extended};
use crate::hash::{KernelId, Work};
use crate::settings::Repairs;
use crate::status::Status;

events! {
    /// `cuInit` succeeded. The text is the program's name.
    1 ProcessStarted { pid: u32, driver_version: u32, simulated: u32, repairs: Repairs }
    /// The process has gone. Written by the collector.
    2 ProcessEnded {}
    /// Running totals of the process's rings. Written by the collector.
    3 Tally { calls: u64, dropped: u64 }
    /// A limit to what the shim can see.
    4 Gap { kind: GapKind, reserved: u32 }
    /// The text is the name of the event's thread.
    5 ThreadNamed {}
    /// The text is the kernel's mangled name.
    6 KernelNamed { kernel: KernelId }
    7 StreamSeen { stream: StreamId, kind: StreamKind, handle: u64 }
    8 StreamGone { stream: StreamId, reserved: u32 }
    /// Consecutive eager operations on one stream.
    9 EagerRun {
        stream: StreamId,
        /// How many of them `--auto-graph` launched as graphs.
        auto_replayed: u32,
        /// How many operations the stream has been given, these included.
        position: u64,
        began: u64,
        /// A moment at which the host was still submitting. Not every launch reads the clock.
        submitted: u64,
        work: Work,
    }
    /// The event's time is when the launch call returned.
    10 GraphLaunched {
        stream: StreamId,
        exec: ExecId,
        position: u64,
        began: u64,
        /// What capturing and instantiating or updating took. Zero for a replay.
        preparation: u64,
        work: Work,
    }
    /// `outline` is equal for executables that one drawing can stand for.
    11 GraphBuilt {
        exec: ExecId,
        kind: BuildKind,
        edges_inserted: u64,
        outline: u64,
        /// Of the graph that was given to the call.
        work: Work,
        /// What capturing it and this call took. A shim that leaves it zero sends no `GraphGone`.
        took: u64,
        /// The driver's `CUgraphExecUpdateResult`, for a refused update.
        refusal: u32,
        /// Where the graph was captured or made.
        stack: StackId,
        /// For an instantiation, when the oldest memory that its first nodes name was allocated.
        oldest_memory: u64,
    }
    /// A copy to or from the host followed the stream's work.
    12 HostCopy {
        stream: StreamId,
        reserved: u32,
        waited: u64,
        site: CallSite,
        bytes: u64,
    }
    /// The host saw the stream reach `position`, after waiting or polling for `waited`. A copy's time
    /// is in its `HostCopy` instead. Under `--profile`, one with no stream precedes each wait for the
    /// device or for an idle stream.
    13 Finished {
        stream: StreamId,
        reserved: u32,
        position: u64,
        waited: u64,
        site: CallSite,
        call: WaitCall,
        /// How often the thread had been told that the work was not ready.
        polls: u32,
    }
    /// An operation, on the event's thread, has no visible order after one on another stream.
    14 Unordered {
        missing: MissingEdge,
        verdict: Verdict,
        repaired: u32,
        reference: Reference,
        address: u64,
        bytes: u64,
        earlier_stream: StreamId,
        earlier_thread: ThreadId,
        later_stream: StreamId,
        /// The graph that holds the use, if any.
        exec: ExecId,
        kernel: KernelId,
        use_kind: UseKind,
        later_stack: StackId,
        allocation_stack: StackId,
        action: Action,
        /// The rest is for a framework's blocks, where `kernel`, `use_kind` and `exec` repeat `earlier`'s.
        earlier: BlockUse,
        later: BlockUse,
        /// For `USE_TO_REUSE`, where the old block was freed and the new one allocated.
        freed_stack: StackId,
        reallocation_stack: StackId,
    }
    /// Two nodes of a graph need a path between them and have none.
    15 UnorderedNodes {
        exec: ExecId,
        missing: MissingEdge,
        outcome: Outcome,
        reference: Reference,
        /// How many pairs of the graph this one stands for.
        count: u64,
        address: u64,
        bytes: u64,
        earlier: NodeName,
        later: NodeName,
        built: Origin,
        /// The ends of the missing edge: the two nodes, or the child or conditional nodes they are in.
        from: u32,
        to: u32,
    }
    /// A graph was launched that names freed memory.
    16 StalePointer {
        exec: ExecId,
        stream: StreamId,
        kernel: KernelId,
        use_kind: UseKind,
        reference: Reference,
        memory: MemoryKind,
        reuse: Reuse,
        address: u64,
        base: u64,
        bytes: u64,
        allocated: Origin,
        built: Origin,
        freed: Origin,
        launched: Origin,
        /// Of the block that has the address now.
        reallocated: Origin,
        /// Where a table in device memory holds the address, if no node does, and the copy that brought it.
        table_entry: u64,
        uploaded: Origin,
    }
    /// A graph was launched whose copy nodes read pageable memory. The first is described.
    17 PageableCopy {
        exec: ExecId,
        copies: u32,
        address: u64,
        bytes: u64,
        built: Origin,
        /// Whether they read static storage, which lives as long as the program or its library.
        is_static: u64,
    }
    18 GraphMemory {
        exec: ExecId,
        change: MemoryChange,
        address: u64,
        bytes: u64,
        /// Which of the executable's launches allocated it.
        launch: u64,
        built: Origin,
    }
    /// The data is a piece of a [`Drawing`](crate::graph::drawing::Drawing) of `total` bytes.
    19 GraphDrawn { exec: ExecId, nodes: u32, offset: u32, total: u32 }
    /// The text has a line for each frame: its address in a file, in hexadecimal, a space and
    /// the file's path. The collector turns it into `StackNamed`, so recordings do not hold it.
    20 StackSeen { stack: StackId, reserved: u32 }
    /// The text has a line for each of the program's own frames. Written by the collector.
    21 StackNamed { stack: StackId, reserved: u32 }
    /// The data is a piece of a [`Trace`](crate::trace::Trace) of `total` bytes: of a graph
    /// with that `outline`, or with zero of an eager run.
    22 Traced { work: Work, outline: u64, offset: u32, total: u32 }
    23 GraphGone { exec: ExecId, reserved: u32 }
    /// The call named in the text met a capture. One capture can have several, from any threads.
    24 CaptureHit {
        /// Numbers a process's captures from 1.
        capture: u32,
        mode: CaptureMode,
        stream: StreamId,
        blame: Blame,
        status: Status,
        remedy: Remedy,
        /// Whether the capture was seen to be invalid. It cannot always be asked.
        invalid: u32,
        /// A stream that was forked and not joined, and where.
        fork: StreamId,
        forked: Origin,
        began: Origin,
        call: Origin,
        /// The fork's last launch, copy or memset.
        last_kernel: KernelId,
        last_kind: UseKind,
        last_stack: StackId,
        /// For a kernel launch that was refused.
        kernel: KernelId,
        passed: PassedLimit,
    }
    /// A capture ended whose thread had meanwhile run work on a stream outside it.
    25 WorkEscaped {
        capturing: StreamId,
        stream: StreamId,
        stream_kind: StreamKind,
        use_kind: UseKind,
        kernel: KernelId,
        overlap: Overlap,
        /// Whether the thread waited for the work, or had put itself in relaxed mode.
        deliberate: u32,
        /// How many nodes the capture got.
        nodes: u64,
        /// The pointer in common.
        address: u64,
        began: Origin,
        call: Origin,
    }
    /// The event's thread is about to make a call on an object that another thread is inside a call
    /// on. The text is the names of the other thread's call and of this one, with a space between.
    26 GraphShared {
        handle: u64,
        kind: ObjectKind,
        /// Whether either call changes the object.
        changes: u32,
        /// Whether this call waits for the other.
        repaired: u32,
        stack: StackId,
        other: ThreadId,
        /// Of the other thread's first call of that name.
        other_stack: StackId,
    }
    /// The call named in the text, which another thread's overlapped, has returned.
    27 OverlapEnded { handle: u64, stack: StackId, reserved: u32 }
    /// Begins a survey: the events of the next four kinds say what the process was doing, at its
    /// death, at a sticky error or when it was asked. `failures` counts its failed calls.
    28 Surveyed { failures: u64 }
    /// The text is the name of the event's thread, whose `LastCall`s follow, the oldest first.
    29 ThreadSurveyed { calls: u64, ended: u32, reserved: u32 }
    /// The text is the call's name.
    30 LastCall {
        status: Status,
        /// Whether it has yet to return.
        inside: u32,
        /// How often in a row it was made, as far back as the flight ring goes.
        repeats: u32,
        kind: ObjectKind,
        object: u64,
        /// The `KernelId` of a function, or the `ExecId` of an executable.
        identity: u64,
        /// The stream's handle, if the call has one.
        stream: u64,
    }
    /// The event's thread began it.
    31 CaptureOpen { stream: StreamId, mode: CaptureMode }
    /// The process's first call to fail, named in the text, was made by the event's thread.
    32 FirstFailure { status: Status, stack: StackId }
    /// The call named in the text gave an error that spoils the context. Follows a survey.
    33 StickyError { status: Status, stack: StackId }
    /// Written by the collector, after a survey if the shim keeps a flight board. The event's thread
    /// is the one that got the signal and the text its name, where that is known.
    34 Died {
        /// Zero where all that is known is that the process did not exit.
        signal: u32,
        /// Whether the processor raised it, at `address`.
        faulted: u32,
        address: u64,
        stack: StackId,
        reserved: u32,
    }
    /// Running totals of `--auto-graph`, first sent when it starts. The text, if any, is why it is off.
    35 AutoGraphed {
        /// Kernel launches that ran in its graphs, and the launches of those graphs.
        launches: u64,
        graph_launches: u64,
        /// Executables made, and nodes patched.
        built: u64,
        patches: u64,
        /// Launches that were queued and then made eagerly, and flushes because no call came.
        spilled: u64,
        deadlines: u64,
        rests: u64,
        probes: u64,
        saved: i64,
        /// Kernel launches that the worker thread has made one by one.
        worker_launches: u64,
        /// The program's captures that were answered with an earlier graph.
        reused_captures: u64,
        /// How far `saved` may be off, either way.
        saved_margin: u64,
    }
    /// The text is the command without its arguments, or the process title. Ranks are given plus one.
    36 Labelled {
        rank: u32,
        local_rank: u32,
        is_python: u32,
        lacks_python_frames: u16,
        is_title: u16,
        /// How many ranks its job has, and a hash of what the launcher calls the job.
        ranks: u32,
        job: u32,
    }
    /// The process has a context on this device. The text is the device's PCI address.
    37 DeviceUsed { ordinal: u32, reserved: u32 }
    /// The program has begun to tell of its own allocator's blocks.
    38 AllocatorFed { allocator: Allocator, reserved: u32 }
    /// The text is the program's name for the stream's key.
    39 KeyNamed { stream: StreamId, reserved: u32 }
    /// The text is the program's name for the step that has the stream's next work after `position`.
    40 StepNamed { stream: StreamId, reserved: u32, position: u64 }
    /// The process as the daemon's kernel knows it. The pid is zero where the daemon cannot see it.
    /// Written by the collector.
    41 Attached { host_pid: u32, user: u32 }
    /// An operation, on the event's thread, reads a block that a graph has used as scratch memory
    /// since it was last written.
    42 BlockOverwritten {
        address: u64,
        bytes: u64,
        allocated: Origin,
        /// Where the graph was captured whose output the block is. Zeros for any other block.
        producer: Origin,
        overwriter: BlockUse,
        reader: BlockUse,
    }
    /// Pinned memory has changed since a copy from it was submitted, which the host has not seen finish.
    43 SourceChanged {
        address: u64,
        bytes: u64,
        stream: StreamId,
        /// `LIVE` or `FINISHED`, of the copy or its graph.
        verdict: Verdict,
        copy: BlockUse,
        copy_thread: ThreadId,
        allocation_stack: StackId,
        /// The next copy from that memory, or a wait, at which the change was seen.
        noticed: Origin,
    }
    /// The event's thread has been waiting for a second or more, in the call named in the text. It
    /// comes again while the wait lasts, each time after the `Pending`s that belong to it.
    44 Waiting {
        began: u64,
        /// Without the time for which the process was stopped.
        waited: u64,
        kind: WaitKind,
        stack: StackId,
        /// Whether a thread is loading code, which can hold up the calls of others.
        is_loading: u32,
        reserved: u32,
    }
    /// A stream has work that the host has not seen finish. For `WaitKind::CLOSING` there is no
    /// stream, and `exec` is a graph that holds collectives.
    45 Pending {
        stream: StreamId,
        exec: ExecId,
        /// The position up to which it is known to have finished.
        finished: u64,
        /// The position that the event's thread waits for. Zero if it does not wait for this stream.
        awaited: u64,
        /// Of the large copies among that work.
        copy_bytes: u64,
        /// Its open run, which no `EagerRun` has told of yet.
        run: Work,
        run_began: u64,
        run_position: u64,
        /// Whether one of the awaited kernels may be polling memory that the host can still write.
        may_await_host: u64,
        /// Whether the process's latest eager kernel of NCCL's is among them, and may be receiving.
        may_receive: u64,
    }
    /// The wait of the event's thread is over.
    46 WaitEnded {}
    /// Where the event's thread was when the process died. The text is the name of the driver call
    /// that it was in, if that is known, a space and the thread's name. Written by the collector.
    47 ThreadStack {
        stack: StackId,
        in_driver: u32,
        /// How many threads the process had beyond those that there was room for.
        left_out: u32,
        /// Whether the driver started it.
        is_drivers: u32,
    }
    /// The call named in the text is about to be given a graph whose kernel has been unloaded.
    48 StaleKernel {
        kernel: KernelId,
        exec: ExecId,
        /// Whether a library was unloaded, and not a module.
        is_library: u32,
        built: Origin,
        unloaded: Origin,
        call: Origin,
    }
    /// The driver has refused a graph call. The text's first line is its name, and any others are
    /// from the driver's error log.
    49 CallRefused {
        /// Numbers a process's refusals from 1.
        number: u32,
        status: Status,
        kind: GraphCall,
        exec: ExecId,
        /// The driver's `CUgraphExecUpdateResult`, for an update.
        update_result: u32,
        /// Whether it was given a null graph, or an executable that was never made.
        lacks_object: u32,
        kernel: KernelId,
        passed: PassedLimit,
        built: Origin,
        call: Origin,
    }
    /// The call named in the text shows what the program has made of a refusal.
    50 RefusalFollowed { number: u32, sequel: Sequel, call: Origin }
    /// The call named in the text has succeeded, and left a kernel node with its former cluster.
    51 UpdateIgnored {
        kernel: KernelId,
        exec: ExecId,
        in_child_graph: u32,
        kept: [u32; 3],
        given: [u32; 3],
        /// Where the graph was made that was instantiated, and the one that was given now.
        instantiated: Origin,
        built: Origin,
        call: Origin,
    }
    /// The program has come to a place that `--shake` can delay. The text is the call's name.
    53 DelayPoint {
        kind: DelayKind,
        id: u32,
        /// Zero where it is not delayed, and then it has no stack.
        nanoseconds: u64,
        stack: StackId,
        stream: StreamId,
        node: NodeName,
        /// Whether another thread made the process's first call.
        is_threaded: u64,
    }
    /// What the run's delays do to the command, by `--shake`. The text has two lines: the id of the
    /// finding if that is the failure, and the delays as `--delay` takes them.
    54 Shaken {
        failure: FailureKind,
        /// The signal or the exit status.
        code: u32,
        runs_with: u32,
        failures_with: u32,
        runs_without: u32,
        failures_without: u32,
        /// Whether the difference is more than chance.
        is_significant: u32,
        /// The repairs under which the delayed command passed `repaired_runs` runs in a row.
        cure: Repairs,
        /// Zero if no repair was tried.
        repaired_runs: u64,
    }
    /// Under `--verify`, how many nodes and launches the GPU was in at a fault, or has long been in.
    /// The first few follow.
    55 NodesSurveyed {
        running: u32,
        /// Whether the process has a graph that could be running unseen.
        has_unmarked: u32,
    }
    /// A node of `exec`, or else a launch on `stream`. `line` is where it was captured, added or launched.
    56 NodeRunning { exec: ExecId, stream: StreamId, node: NodeName, built: Origin, line: Origin }
    /// Memory that the last `NodeRunning` names. `base` is zero if no allocation has the address.
    57 NodeMemory {
        address: u64,
        base: u64,
        bytes: u64,
        memory: MemoryKind,
        is_freed: u32,
        allocated: Origin,
        freed: Origin,
    }
    /// Under `--profile`, the GPU `took` this long for `operations` whose submission `began` then.
    58 WorkTimed {
        stream: StreamId,
        kind: TimedKind,
        exec: ExecId,
        operations: u32,
        began: u64,
        took: u64,
    }
    /// How many of `--auto-graph`'s runs of launches have ended so far for the reason in the text.
    59 RunsEnded { count: u64 }
    /// The event's thread, in a process with a rank, has begun or ceased to wait for a socket or a pipe.
    64 InputAwaited { is_waiting: u64 }
    /// The data is a piece of a finding of the Python package's, which is JSON of `total` bytes.
    70 PythonFinding { offset: u32, total: u32 }
    /// Under `--verify`, the graph of this capture is replayed with a number that eager steps change.
    71 ValueFrozen {
        capture: u32,
        use_kind: UseKind,
        kernel: KernelId,
        kind: NumberKind,
        index: u32,
        shown_as: NumberType,
        bytes: u32,
        captured: u64,
        /// Whether the eager steps came before the capture.
        is_of_warm_up: u32,
        eager: StackId,
        /// How many values they had, and the last few from the latest back.
        count: u64,
        latest: [u64; 4],
        line: Origin,
        replay: Origin,
    }
    /// The program has shown that it sees to that graph's numbers.
    72 FrozenWithdrawn { capture: u32, reserved: u32 }
    /// A stream-ordered allocation of `bytes` was slow, and mapped memory that its pool had given back.
    73 PoolRemapped {
        pool: u64,
        release_threshold: u64,
        /// The most that the pool has had reserved.
        peak: u64,
        bytes: u64,
        /// By how much the pool grew, and how much of that it had held before.
        mapped: u64,
        remapped: u64,
        took: u64,
        stack: StackId,
        /// Whether the call named its pool.
        is_given: u32,
    }
    /// Follows the instantiation of a graph that has memory of its own. The data lists the earlier
    /// graphs whose segments of a private pool it uses, each as the four bytes of its `ExecId`.
    74 GraphAllocated {
        exec: ExecId,
        /// The segments of a private pool that no earlier graph has used, and their size.
        segments: u32,
        pool_bytes: u64,
        /// The memory of the blocks that its capture allocated, and of those that outlived the capture.
        block_bytes: u64,
        output_bytes: u64,
        /// The memory of its allocation nodes.
        node_bytes: u64,
        /// Whether its blocks are from a private pool, and whether a library manages that pool.
        is_private: u32,
        is_managed: u32,
    }
    /// Follows the `GraphAllocated` of a graph in a private pool that no library manages, unless it is small.
    75 PoolNeeded {
        exec: ExecId,
        reserved: u32,
        /// The segments that its capture got from the driver, other than expandable ones.
        fixed_bytes: u64,
        /// What an expandable segment would have mapped for its blocks.
        needed_bytes: u64,
        /// All that the process has from `cuMemAlloc` and `cuMemMap`. Zero if the pool has hardly grown.
        device_bytes: u64,
    }
    /// The capture of `exec` freed blocks, and took `bytes` from the driver that their memory could have
    /// stood for. The largest is described.
    76 UnreusedFrees {
        exec: ExecId,
        kind: FreedKind,
        blocks: u64,
        bytes: u64,
        device_bytes: u64,
        allocated: Origin,
        freed: Origin,
    }
    /// Precedes a graph's launch, if PyTorch has taken memory from the driver since the last. It tells of
    /// the memory outside the private pools that no block is in.
    77 CacheSurveyed {
        device_bytes: u64,
        /// In segments that a block has kept from being released at the last capture. The origins are
        /// those of the segment with the most, and of that block.
        split_bytes: u64,
        split: Origin,
        kept_by: Origin,
        /// In segments that are newer than the last capture, and the origin of the one with the most.
        eager_bytes: u64,
        eager: Origin,
    }
    /// A copy on `stream` has filled a large block that only `exec` names. A block's first few are sent.
    78 InputCopied {
        exec: ExecId,
        stream: StreamId,
        address: u64,
        bytes: u64,
        device_bytes: u64,
        allocated: Origin,
        copied: Origin,
    }
    /// Where the event's thread has just launched `exec`, or else an eager operation that was picked at
    /// random and stands for `launches` of them. A thread of a Python process may have no stack.
    80 LaunchSampled { stream: StreamId, exec: ExecId, stack: StackId, launches: u32 }
    /// The data has the 64-bit structure hashes of consecutive operations of the stream's open run.
    /// `earlier` of them came in the events before.
    81 RunHashed { stream: StreamId, earlier: u32 }
    /// A kernel's first launch has returned, long after `since`, when the shim last knew its thread or
    /// stream to be launching. The call itself `took` this long.
    82 Stalled { since: u64, took: u64, kernel: KernelId, stack: StackId, reserved: u32 }
    /// The text has the names of the ranges that the event's thread is in, a line each and the outermost
    /// first. It follows a `LaunchSampled` of that stream.
    83 RangesSampled { stream: StreamId, reserved: u32 }
    /// Under `--profile`, the GPU `took` this long for a node of `exec`. `line` is where it was captured or added.
    84 NodeTimed { exec: ExecId, reserved: u32, node: NodeName, line: Origin, took: u64 }
}

impl EagerRun {
    /// In operations. A longer run is sent in pieces, so that a live report keeps up.
    pub const LONGEST: u32 = 4096;
}

impl Stalled {
    /// In nanoseconds.
    pub const SHORTEST: u64 = 20_000_000;
}

impl PythonFinding {
    pub const MOST_BYTES: usize = 1 << 17;
}

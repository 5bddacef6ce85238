// Order that comes from a whole context, another process or an upload. See twins.h.
#include <sys/wait.h>
#include <unistd.h>

#include "nodes.h"
#include "twins.h"

static CUdeviceptr block;

static void allocate_late(CUstream stream) {
    hold(stream);
    CHECK(cuMemAllocAsync(&block, BYTES, stream));
}

static void fill_and_tell(CUstream stream) {
    launch(&COPY_KERNEL(source, block), stream);
    tell(ends_right(block));
}

// `b` has had no work yet.
static void context_waits(void) {
    CUevent event = new_event();
    allocate_late(a);
    CHECK(cuEventRecord(event, a));
    CHECK(cuCtxWaitEvent(context, faulty ? new_event() : event));
    fill_and_tell(b);
}

static CUcontext another_context(void) {
    CUcontext other;
    CHECK(cuCtxCreate_v2(&other, 0, 0));
    CHECK(cuCtxSetCurrent(context));
    return other;
}

static void context_records(void) {
    CUcontext other = another_context();
    CHECK(cuCtxSetCurrent(faulty ? other : context));
    CUevent event = new_event();
    CHECK(cuCtxSetCurrent(context));
    allocate_late(a);
    CHECK(cuCtxRecordEvent(faulty ? other : context, event));
    CHECK(cuStreamWaitEvent(b, event, 0));
    fill_and_tell(b);
}

static void peer_copy(void) {
    CUcontext other = another_context();
    CHECK(cuCtxSetCurrent(other));
    CUmodule module;
    CHECK(cuModuleLoadData(&module, PTX));
    CHECK(cuModuleGetFunction(&gw_spin, module, "gw_spin"));
    allocate_late(CU_STREAM_LEGACY);
    CHECK(cuCtxSetCurrent(context));
    CHECK(faulty ? cuMemcpyPeerAsync(block, other, source, context, BYTES, CU_STREAM_LEGACY)
                 : cuMemcpyPeer(block, other, source, context, BYTES));
    release();
    CHECK(cuCtxSynchronize_v2(other));
    tell(ends_right(block));
}

static CUgraphExec spinner(void) {
    CUgraph graph = new_graph();
    add_spin(graph, NULL);
    return instantiate(graph);
}

static void upload_after_launch(void) {
    CUgraphExec exec = spinner(), other = spinner();
    allocate_late(a);
    CHECK(cuGraphLaunch(exec, a));
    CHECK(cuGraphUpload(faulty ? other : exec, b));
    fill_and_tell(b);
}

static void launch_after_upload(void) {
    CUgraphExec exec = spinner(), other = spinner();
    allocate_late(a);
    CHECK(cuGraphUpload(faulty ? other : exec, a));
    CHECK(cuGraphLaunch(exec, b));
    fill_and_tell(b);
}

// A wait for the primary context covers a green context's stream.
static void green_stream(void) {
    static uint64_t all[64], part[64], rest[64];
    void *description;
    CUcontext green;
    CUstream stream;
    CHECK(cuDeviceGetDevResource(0, all, CU_DEV_RESOURCE_TYPE_SM));
    CHECK(cuDevSmResourceSplitByCount(part, &(unsigned){1}, all, rest, 0, 16));
    CHECK(cuDevResourceGenerateDesc(&description, part, 1));
    CHECK(cuGreenCtxCreate(&green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
    CHECK(cuGreenCtxStreamCreate(&stream, green, CU_STREAM_NON_BLOCKING, 0));
    allocate_late(stream);
    if (!faulty) {
        release();
        CHECK(cuCtxSynchronize());
    }
    fill_and_tell(b);
}

// The helper, which is this program again, waits for the first event and records the second.
static void helper(void) {
    CUipcHandle handles[2];
    CUevent events[2];
    REQUIRE(fread(handles, sizeof handles, 1, stdin) == 1);
    for (int i = 0; i < 2; i++) CHECK(cuIpcOpenEventHandle(&events[i], handles[i]));
    CHECK(cuStreamWaitEvent(a, events[0], 0));
    CHECK(cuEventRecord(events[1], a));
    REQUIRE(write(3, "", 1) == 1);
    CHECK(cuCtxSynchronize());
}

static void another_process(void) {
    CUipcHandle handles[2];
    CUevent events[2];
    int recorded[2];
    char line[64];
    for (int i = 0; i < 2; i++) {
        CHECK(cuEventCreate(&events[i], CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING));
        CHECK(cuIpcGetEventHandle(&handles[i], events[i]));
    }
    allocate_late(a);
    CHECK(cuEventRecord(events[0], a));
    REQUIRE(pipe(recorded) == 0);
    snprintf(line, sizeof line, "./twins helper correct 3>/proc/self/fd/%d", recorded[1]);
    FILE *child = popen(line, "w");
    REQUIRE(fwrite(handles, sizeof handles, 1, child) == 1 && fflush(child) == 0);
    REQUIRE(read(recorded[0], line, 1) == 1);
    if (!faulty) CHECK(cuStreamWaitEvent(b, events[1], 0));
    fill_and_tell(b);
    REQUIRE(pclose(child) == 0);
}

// The driver refuses the first launch, since an earlier one has left its block allocated.
static void refused_launch(void) {
    CUgraph graph = new_graph();
    CUdeviceptr own;
    CUgraphNode copy = add_copy(graph, add_allocation(graph, NULL, &own), source, result);
    CUgraphExec exec = instantiate(graph);
    CUstream c = new_stream(CU_STREAM_NON_BLOCKING);
    run_to_end(exec);
    allocate_late(a);
    CHECK(cuGraphExecKernelNodeSetParams_v2(exec, copy, &COPY_KERNEL(source, block)));
    order_unless_faulty(a, b);
    order_unless_faulty(a, c);
    REQUIRE(cuGraphLaunch(exec, c) != CUDA_SUCCESS);
    CHECK(cuMemFreeAsync(own, b));
    CHECK(cuGraphLaunch(exec, b));
    CHECK(cuMemFreeAsync(own, b));
    tell(ends_right(block));
}

MAIN(CASE(context_waits), CASE(context_records), CASE(peer_copy), CASE(upload_after_launch),
     CASE(launch_after_upload), CASE(green_stream), CASE(helper), CASE(another_process),
     CASE(refused_launch))

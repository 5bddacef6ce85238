// A case for each source of order between streams. Its unordered form is a near miss: it makes
// much the same calls, and they order nothing. See pair.h.
#include "pair.h"

static void event(void) {
    CUevent event = new_event();
    earlier(by_graph);
    if (!ordered) CHECK(cuStreamWaitEvent(b, event, 0));
    CHECK(cuEventRecord(event, a));
    if (ordered) CHECK(cuStreamWaitEvent(b, event, 0));
    later(by_graph);
}

static void event_recorded_again(void) {
    CUevent event = new_event();
    CHECK(cuEventRecord(event, a));
    earlier(by_graph);
    if (ordered) CHECK(cuEventRecord(event, a));
    CHECK(cuStreamWaitEvent(b, event, 0));
    later(by_graph);
}

static void event_handle_reused(void) {
    CUevent event = new_event();
    earlier(by_graph);
    CHECK(cuEventRecord(event, a));
    if (!ordered) {
        CUevent old = event;
        CHECK(cuEventDestroy_v2(event));
        REQUIRE((event = new_event()) == old);
    }
    CHECK(cuStreamWaitEvent(b, event, 0));
    later(by_graph);
}

static void event_chain(void) {
    CUstream c = new_stream(CU_STREAM_NON_BLOCKING), d = new_stream(CU_STREAM_NON_BLOCKING);
    earlier(by_graph);
    if (!ordered) link_streams(c, d);
    link_streams(a, c);
    if (ordered) link_streams(c, d);
    CHECK(cuStreamDestroy_v2(c));
    link_streams(d, b);
    later(by_graph);
}

static void with_no_call_between(CUstream first, CUstream second) {
    a = first;
    b = second;
    earlier(by_graph);
    later(by_graph);
}

static CUstream blocking_if_ordered(void) {
    return new_stream(ordered ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING);
}

static void legacy_then_blocking(void) { with_no_call_between(NULL, blocking_if_ordered()); }

static void blocking_then_legacy(void) { with_no_call_between(blocking_if_ordered(), NULL); }

static void through_legacy(void) {
    a = new_stream(CU_STREAM_DEFAULT);
    b = new_stream(CU_STREAM_DEFAULT);
    earlier(by_graph);
    spin(ordered ? CU_STREAM_LEGACY : CU_STREAM_PER_THREAD);
    later(by_graph);
}

static void per_thread_then_legacy(void) {
    with_no_call_between(CU_STREAM_PER_THREAD,
                         ordered ? CU_STREAM_LEGACY : new_stream(CU_STREAM_DEFAULT));
}

static void *thread_main(void *work) {
    CHECK(cuCtxSetCurrent(context));
    ((void (*)(void))work)();
    return NULL;
}

static void on_another_thread(void (*work)(void)) {
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, thread_main, work) == 0);
    REQUIRE(pthread_join(thread, NULL) == 0);
}

static void later_by_graph(void) { later(by_graph); }

static void per_thread_of_one_thread(void) {
    a = b = CU_STREAM_PER_THREAD;
    earlier(by_graph);
    if (ordered)
        later(by_graph);
    else
        on_another_thread(later_by_graph);
}

// The stream that the host is about to wait for: `a`, free to run, or else the idle `b`.
static CUstream awaited(void) {
    if (ordered) release();
    return ordered ? a : b;
}

static void await_stream(void) { CHECK(cuStreamSynchronize(awaited())); }

static void host_waits_for_stream(void) {
    earlier(by_graph);
    await_stream();
    later(by_graph);
}

// A wait for an idle blocking stream returns at once, whatever the legacy stream is doing.
static void host_waits_for_legacy(void) {
    CUstream blocking = new_stream(CU_STREAM_DEFAULT);
    a = NULL;
    earlier(by_graph);
    if (ordered) release();
    CHECK(cuStreamSynchronize(ordered ? a : blocking));
    later(by_graph);
}

static void another_thread_waits(void) {
    earlier(by_graph);
    on_another_thread(await_stream);
    later(by_graph);
}

static void host_waits_for_event(void) {
    CUevent event = new_event();
    earlier(by_graph);
    CHECK(cuEventRecord(event, awaited()));
    CHECK(cuEventSynchronize(event));
    later(by_graph);
}

static void host_waits_for_a_follower(void) {
    CUstream c = new_stream(CU_STREAM_NON_BLOCKING);
    earlier(by_graph);
    link_streams(awaited(), c);
    CHECK(cuStreamSynchronize(c));
    later(by_graph);
}

static void host_waits_for_context(void) {
    if (!ordered) CHECK(cuCtxSynchronize());
    earlier(by_graph);
    if (ordered) {
        release();
        CHECK(cuCtxSynchronize());
    }
    later(by_graph);
}

#define POLL(query)                                                                                \
    do {                                                                                           \
        REQUIRE((query) == CUDA_ERROR_NOT_READY);                                                  \
        if (!ordered) break;                                                                       \
        release();                                                                                 \
        while ((query) == CUDA_ERROR_NOT_READY) {}                                                 \
    } while (0)

static void stream_query(void) {
    earlier(by_graph);
    POLL(cuStreamQuery(a));
    later(by_graph);
}

static void event_query(void) {
    CUevent event = new_event();
    earlier(by_graph);
    CHECK(cuEventRecord(event, a));
    POLL(cuEventQuery(event));
    later(by_graph);
}

// Between devices, even the calls without `Async` in their names do not wait.
static void blocking_copy(void) {
    unsigned word;
    CUdeviceptr spare = filled(0);
    a = new_stream(CU_STREAM_DEFAULT);
    earlier(by_graph);
    if (ordered) release();
    CHECK(ordered ? cuMemcpyDtoH_v2(&word, source, 4) : cuMemcpyDtoD_v2(spare, source, 4));
    later(by_graph);
}

// They do where one end is managed memory.
static void managed_copy(void) {
    CUdeviceptr spare = filled(0), managed;
    CHECK(cuMemAllocManaged(&managed, 4, 1));
    a = new_stream(CU_STREAM_DEFAULT);
    earlier(by_graph);
    if (ordered) release();
    CHECK(cuMemcpyDtoD_v2(ordered ? managed : spare, source, 4));
    later(by_graph);
}

// Any operation on the legacy stream stands between two blocking streams.
static void legacy_write_between(void) {
    CUdeviceptr spare = filled(0);
    a = new_stream(CU_STREAM_DEFAULT);
    b = new_stream(CU_STREAM_DEFAULT);
    earlier(by_graph);
    if (ordered) CHECK(cuStreamWriteValue32_v2(NULL, spare, 1, 0));
    later(by_graph);
}

static sem_t began, may_return;

// It is still running while the host goes on, so only its having begun makes the order.
static void announce(void *unused) {
    sem_post(&began);
    while (sem_wait(&may_return) != 0) {}
}

static void announce_as_callback(CUstream stream, CUresult status, void *data) { announce(data); }

static void after_announcement(void) {
    if (ordered) {
        release();
        while (sem_wait(&began) != 0) {}
    }
    later(by_graph);
    sem_post(&may_return);
}

static void host_function(void) {
    earlier(by_graph);
    CHECK(cuLaunchHostFunc(a, announce, NULL));
    after_announcement();
}

static void stream_callback(void) {
    earlier(by_graph);
    CHECK(cuStreamAddCallback(a, announce_as_callback, NULL, 0));
    after_announcement();
}

static void value_wait(void) {
    CUdeviceptr flag = filled(0);
    earlier(by_graph);
    CHECK(cuStreamWriteValue32_v2(a, flag, 1, 0));
    if (ordered) CHECK(cuStreamWaitValue32_v2(b, flag, 1, 0));
    later(by_graph);
}

static void event_nodes(void) {
    CUevent event = new_event();
    CUgraph records = new_graph(), waits = new_graph();
    CUgraphNode node;
    CHECK(cuGraphAddEventRecordNode(&node, records, NULL, 0, event));
    CHECK(cuGraphAddEventWaitNode(&node, waits, NULL, 0, ordered ? event : new_event()));
    earlier(by_graph);
    CHECK(cuGraphLaunch(instantiate(records), a));
    CHECK(cuGraphLaunch(instantiate(waits), b));
    later(by_graph);
}

// The launches of one executable run one after another, on whatever streams.
static void relaunch(void) {
    CUgraph graph = new_graph();
    CUgraphNode node;
    CUDA_KERNEL_NODE_PARAMS kernel = {gw_spin, {1, 1, 1}, {1, 1, 1}, 0, (void *[]){&(uint64_t){1}}};
    CHECK(cuGraphAddKernelNode_v2(&node, graph, NULL, 0, &kernel));
    CUgraphExec exec = instantiate(graph);
    earlier(by_graph);
    CHECK(cuGraphLaunch(exec, a));
    CHECK(cuGraphLaunch(ordered ? exec : instantiate(graph), b));
    later(by_graph);
}

#define CASE(name) {#name, name}

static const struct {
    const char *name;
    void (*run)(void);
} CASES[] = {
    CASE(event),
    CASE(event_recorded_again),
    CASE(event_handle_reused),
    CASE(event_chain),
    CASE(legacy_then_blocking),
    CASE(blocking_then_legacy),
    CASE(through_legacy),
    CASE(per_thread_then_legacy),
    CASE(per_thread_of_one_thread),
    CASE(host_waits_for_stream),
    CASE(host_waits_for_legacy),
    CASE(another_thread_waits),
    CASE(host_waits_for_event),
    CASE(host_waits_for_a_follower),
    CASE(host_waits_for_context),
    CASE(stream_query),
    CASE(event_query),
    CASE(blocking_copy),
    CASE(managed_copy),
    CASE(legacy_write_between),
    CASE(host_function),
    CASE(stream_callback),
    CASE(value_wait),
    CASE(event_nodes),
    CASE(relaunch),
};

int main(int argc, char **argv) {
    begin_pair(argc, argv);
    REQUIRE(sem_init(&began, 0, 0) == 0 && sem_init(&may_return, 0, 0) == 0);
    size_t i = 0;
    while (strcmp(CASES[i].name, argv[1])) REQUIRE(++i < sizeof CASES / sizeof *CASES);
    CASES[i].run();
    tell(ends_right(result));
    return 0;
}

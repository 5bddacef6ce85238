// Recurring eager launches, with one hazard each for `--auto-graph`. A case that ends has checked
// its own results.
//
//     auto CASE
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common.h"

// A step is shorter than its second chunk, and every step but the last is longer. So the last
// one's tail stays queued until something flushes it.
enum { STEPS = 20, LAUNCHES = 24, LAST_LAUNCHES = 13 };

typedef CUresult Peek(uint32_t *, CUdeviceptr);
#ifdef LINKED_TO_PEEK
Peek cuSimulatedPeek;
#endif

static CUstream stream;
// Launch n of a step copies words[n] to words[n + 1], so any lost or late launch shows at the end.
static CUdeviceptr words;
static __typeof__(cuLaunchKernel) *launch_kernel = cuLaunchKernel;

static CUresult try_hop(int n, unsigned blocks, unsigned shared_bytes) {
    CUdeviceptr from = words + 4 * n, to = from + 4;
    unsigned one = 1;
    CUresult status = launch_kernel(gw_copy, blocks, 1, 1, 1, 1, 1, shared_bytes, stream,
                                    (void *[]){&from, &to, &one}, NULL);
    // The arguments have to have been copied by now.
    *(volatile CUdeviceptr *)&from = *(volatile CUdeviceptr *)&to = 0;
    return status;
}

static void submit(unsigned value, int launches) {
    CHECK(cuMemsetD32Async(words, value, 1, stream));
    for (int n = 0; n < launches; n++) CHECK(try_hop(n, 1, 0));
}

static unsigned word(int n) {
    unsigned value;
    CHECK(cuStreamSynchronize(stream));
    CHECK(cuMemcpyDtoH_v2(&value, words + 4 * n, 4));
    return value;
}

static void steps(void) {
    for (unsigned step = 1; step <= STEPS; step++) {
        submit(step, LAUNCHES);
        REQUIRE(word(LAUNCHES) == step);
    }
}

static void many_steps(void) {
    for (int round = 0; round < 30; round++) steps();
}

static void leave_queued(void) {
    steps();
    submit(PATTERN, LAST_LAUNCHES);
}

static void peek_with(Peek *peek) {
    uint32_t value;
    REQUIRE(peek);
    leave_queued();
    CHECK(peek(&value, words + 4 * LAST_LAUNCHES));
    REQUIRE(value == PATTERN);
}

static void by_dlsym(void) { peek_with(dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuSimulatedPeek")); }

static void by_unversioned_name(void) { peek_with(dlsym(dlopen("libcuda.so", RTLD_NOW), "cuSimulatedPeek")); }

static void by_default_lookup(void) { peek_with(dlsym(RTLD_DEFAULT, "cuSimulatedPeek")); }

static void by_next_lookup(void) { peek_with(dlsym(RTLD_NEXT, "cuSimulatedPeek")); }

static void by_resolver(void) {
    void *peek;
    CHECK(cuGetProcAddress_v2("cuSimulatedPeek", &peek, 12000, 0, NULL));
    peek_with(peek);
}

static void launched_by_resolver(void) {
    CHECK(cuGetProcAddress_v2("cuLaunchKernel", (void **)&launch_kernel, 12000, 0, NULL));
    by_resolver();
}

#ifdef LINKED_TO_PEEK
CUresult peek_in_library(uint32_t *out, CUdeviceptr address) { return cuSimulatedPeek(out, address); }
#endif

// It is loaded while launches are queued.
static void by_library(void) {
    uint32_t value;
    leave_queued();
    Peek *peek = dlsym(dlopen("./libpeek.so", RTLD_NOW), "peek_in_library");
    CHECK(peek(&value, words + 4 * LAST_LAUNCHES));
    REQUIRE(value == PATTERN);
    steps();
}

unsigned read_from_library(CUstream of, CUdeviceptr address, bool by_next) {
    unsigned value;
    __typeof__(cuStreamSynchronize) *wait =
        by_next ? dlsym(RTLD_NEXT, "cuStreamSynchronize") : cuStreamSynchronize;
    __typeof__(cuMemcpyDtoH_v2) *copy =
        by_next ? dlsym(RTLD_NEXT, "cuMemcpyDtoH_v2") : cuMemcpyDtoH_v2;
    CHECK(wait(of));
    CHECK(copy(&value, address, 4));
    return value;
}

static void read_past_the_shim(int flags) {
    __typeof__(read_from_library) *read =
        dlsym(dlopen("./libread.so", RTLD_NOW | flags), "read_from_library");
    leave_queued();
    REQUIRE(read(stream, words + 4 * LAST_LAUNCHES, !flags) == PATTERN);
}

static void by_next_in_library(void) { read_past_the_shim(0); }

static void by_deep_binding(void) { read_past_the_shim(RTLD_DEEPBIND); }

static volatile bool has_run;

// The simulated device's memory is the host's, so a word of it can be polled with no call.
static void polling(void) {
    leave_queued();
    while (*(volatile unsigned *)(words + 4 * LAST_LAUNCHES) != PATTERN) usleep(100);
}

// The launch that builds the first graphs is queued too, when the deadline's thread has gone to sleep.
static void polling_after_a_pause(void) {
    enum { SIGHTINGS = 3, TAIL = 5 };
    for (unsigned step = 1; step <= SIGHTINGS; step++) {
        submit(step, LAUNCHES);
        REQUIRE(word(LAUNCHES) == step);
    }
    usleep(300000);
    submit(PATTERN, TAIL);
    for (int ms = 0; *(volatile unsigned *)(words + 4 * TAIL) != PATTERN; ms++) {
        REQUIRE(ms < 60000);
        usleep(1000);
    }
}

static void *wait_and_read(void *unused) {
    CHECK(cuCtxSetCurrent(context));
    REQUIRE(word(LAST_LAUNCHES) == PATTERN);
    return NULL;
}

static void other_thread(void) {
    pthread_t thread;
    leave_queued();
    REQUIRE(!pthread_create(&thread, NULL, wait_and_read, NULL) && !pthread_join(thread, NULL));
}

static void bad_launches(void) {
    leave_queued();
    REQUIRE(try_hop(LAST_LAUNCHES, 0, 0) != CUDA_SUCCESS);
    submit(PATTERN, LAST_LAUNCHES);
    REQUIRE(try_hop(LAST_LAUNCHES, 1, 1 << 20) != CUDA_SUCCESS);
    submit(PATTERN, LAST_LAUNCHES);
    REQUIRE(cuLaunchKernel(gw_copy, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL) != CUDA_SUCCESS);
    REQUIRE(word(LAST_LAUNCHES) == PATTERN);
}

// The offset of the words, and so every argument, comes round every few steps or never.
static void move_arguments(unsigned period) {
    CUdeviceptr base;
    CHECK(cuMemAlloc_v2(&base, 1 << 16));
    for (unsigned step = 1; step <= 200; step++) {
        words = base + 4 * (step % period);
        submit(step, LAUNCHES);
        REQUIRE(word(LAUNCHES) == step);
    }
}

static void three_variants(void) { move_arguments(3); }

static void ever_new_arguments(void) { move_arguments(1000); }

// As cuDNN does for each sequence length.
static void new_copy_every_step(void) {
    for (unsigned step = 1; step <= 60; step++) {
        CUmodule copy;
        CUfunction own;
        CHECK(cuModuleLoadData(&copy, PTX));
        CHECK(cuModuleGetFunction(&own, copy, "gw_copy"));
        gw_copy = own;
        submit(step, LAUNCHES);
        REQUIRE(word(LAUNCHES) == step);
    }
}

static void per_thread_stream(void) {
    stream = CU_STREAM_PER_THREAD;
    steps();
}

static void beside_held_stream(bool destroyed) {
    CUstream held = new_stream(CU_STREAM_NON_BLOCKING);
    hold(held);
    if (destroyed) CHECK(cuStreamDestroy_v2(held));
    for (unsigned step = 1; step <= STEPS; step++) {
        submit(step, LAUNCHES);
        CHECK(cuStreamSynchronize(stream));
    }
    release();
}

static void beside_pending_work(void) { beside_held_stream(false); }

static void beside_destroyed_stream(void) { beside_held_stream(true); }

// The host never waits for the other stream, so only the driver knows that it is done.
static void beside_forgotten_work(void) {
    CUstream other = new_stream(CU_STREAM_NON_BLOCKING);
    CHECK(cuMemsetD32Async(filled(0), 1, 1, other));
    usleep(100000);
    for (int round = 0; round < 10; round++) steps();
}

static void at_exit(void) { leave_queued(); }

static void forks(void) {
    int status;
    leave_queued();
    if (fork() == 0) exit(0);
    REQUIRE(wait(&status) > 0 && status == 0 && word(LAST_LAUNCHES) == PATTERN);
}

// A loop with no wait, whose length has no factor in common with a chunk's.
static void never_waits(void) {
    for (int step = 0; step < 400; step++)
        for (unsigned kind = 1; kind <= 157; kind++)
            CHECK(cuLaunchKernel(takes_struct, 1, 1, 1, kind, 1, 1, 0, stream,
                                 (void *[]){(uint64_t[3]){0}}, NULL));
    steps();
}

// More distinct work than there is room for graphs of.
static void flood(void) {
    for (unsigned kind = 1; kind <= 1000; kind++) {
        for (int sighting = 0; sighting < 4; sighting++) {
            for (int n = 0; n < 56; n++)
                CHECK(cuLaunchKernel(takes_struct, 1, 1, 1, kind, 1, 1, 0, stream,
                                     (void *[]){(uint64_t[3]){0}}, NULL));
            CHECK(cuStreamSynchronize(stream));
        }
    }
    steps();
}

// The cases below change what the driver does, and so need `loader.c`.
static void *redirect(const char *name, void *function) {
    void *(*in_loader)(const char *, void *) = dlsym(RTLD_DEFAULT, "loader_redirect");
    REQUIRE(in_loader);
    return in_loader(name, function);
}

static __typeof__(cuStreamWaitValue32_v2) *real_wait_value;
static sem_t has_waited, may_return;

static CUresult wait_value_and_stall(CUstream on, CUdeviceptr address, uint32_t value, unsigned flags) {
    CUresult status = real_wait_value(on, address, value, flags);
    sem_post(&has_waited);
    while (sem_wait(&may_return) != 0) {}
    return status;
}

static void *wait_for_flag(void *flag) {
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuStreamWaitValue32_v2(new_stream(CU_STREAM_NON_BLOCKING), (CUdeviceptr)flag, 1, 0));
    return NULL;
}

// The driver has the wait, and the shim has yet to record it.
static void beside_a_value_wait(void) {
    pthread_t thread;
    CUdeviceptr flag = filled(0);
    REQUIRE(!sem_init(&has_waited, 0, 0) && !sem_init(&may_return, 0, 0));
    real_wait_value = redirect("cuStreamWaitValue32_v2", wait_value_and_stall);
    REQUIRE(!pthread_create(&thread, NULL, wait_for_flag, (void *)flag));
    while (sem_wait(&has_waited) != 0) {}
    for (unsigned step = 1; step <= STEPS; step++) {
        submit(step, LAUNCHES);
        CHECK(cuStreamSynchronize(stream));
    }
    CHECK(cuMemsetD32Async(flag, 1, 1, stream));
    sem_post(&may_return);
    REQUIRE(!pthread_join(thread, NULL));
}

enum { OUT_OF_RESOURCES = 701 };

static CUresult refuse(void) { return OUT_OF_RESOURCES; }

static void refused_graphs(void) {
    steps();
    redirect("cuGraphLaunch", refuse);
    steps();
}

// The shim sends queued launches by cuLaunchKernelEx, and the program's own go by cuLaunchKernel.
static void refuse_the_tail(void) {
    steps();
    redirect("cuLaunchKernelEx", refuse);
    submit(PATTERN, LAST_LAUNCHES);
}

static void refused_before_stream_wait(void) {
    CUstream other = new_stream(CU_STREAM_NON_BLOCKING);
    CUdeviceptr block;
    refuse_the_tail();
    CHECK(cuStreamSynchronize(other));
    CHECK(cuMemAlloc_v2(&block, BYTES));
    REQUIRE(cuStreamSynchronize(stream) == OUT_OF_RESOURCES);
    steps();
}

static void refused_before_event_wait(void) {
    CUevent event = new_event();
    refuse_the_tail();
    CHECK(cuEventRecord(event, stream));
    REQUIRE(cuEventSynchronize(event) == OUT_OF_RESOURCES);
    CHECK(cuCtxSynchronize());
}

static void refused_before_context_wait(void) {
    refuse_the_tail();
    usleep(100000);
    REQUIRE(cuCtxSynchronize() == OUT_OF_RESOURCES);
}

static void refused_before_copy(void) {
    stream = CU_STREAM_LEGACY;
    refuse_the_tail();
    REQUIRE(cuMemcpyDtoH_v2(&(unsigned){0}, words, 4) == OUT_OF_RESOURCES);
}

static __typeof__(cuGraphExecDestroy) *real_destroy;
static __typeof__(cuCtxGetCurrent) *real_get_current;
static _Atomic int destroyed, context_queries;

static CUresult count_destroy(CUgraphExec exec) {
    destroyed++;
    return real_destroy(exec);
}

static CUresult count_query(CUcontext *current) {
    context_queries++;
    return real_get_current(current);
}

// While the mode is engaged, the hook of cuFuncSetAttribute asks for the current context.
static void stopped(void) {
    enum { MAX_DYNAMIC_SHARED = 8 };
    CUresult (*set_attribute)(CUfunction, int, int) = dlsym(RTLD_DEFAULT, "cuFuncSetAttribute");
    real_destroy = redirect("cuGraphExecDestroy", count_destroy);
    real_get_current = redirect("cuCtxGetCurrent", count_query);
    steps();
    CHECK(set_attribute(gw_copy, MAX_DYNAMIC_SHARED, 1024));
    REQUIRE(destroyed == 0 && dlsym(RTLD_NEXT, "cuSimulatedPeek") && destroyed > 0);
    context_queries = 0;
    CHECK(set_attribute(gw_copy, MAX_DYNAMIC_SHARED, 2048));
    REQUIRE(context_queries == 0);
    steps();
}

#define CASE(name)                                                                                 \
    if (!strcmp(argv[1], #name)) name(), has_run = true

int main(int argc, char **argv) {
    REQUIRE(argc == 2);
    start();
    stream = new_stream(CU_STREAM_NON_BLOCKING);
    words = filled(0);
    CASE(steps);
    CASE(many_steps);
    CASE(by_dlsym);
    CASE(by_default_lookup);
    CASE(by_next_lookup);
    CASE(by_resolver);
    CASE(by_library);
    CASE(by_next_in_library);
    CASE(by_deep_binding);
    CASE(polling);
    CASE(other_thread);
    CASE(bad_launches);
    CASE(three_variants);
    CASE(ever_new_arguments);
    CASE(new_copy_every_step);
    CASE(per_thread_stream);
    CASE(beside_pending_work);
    CASE(beside_destroyed_stream);
    CASE(beside_forgotten_work);
    CASE(at_exit);
    CASE(forks);
    CASE(flood);
    CASE(never_waits);
    CASE(by_unversioned_name);
    CASE(launched_by_resolver);
    CASE(polling_after_a_pause);
    CASE(beside_a_value_wait);
    CASE(refused_graphs);
    CASE(refused_before_stream_wait);
    CASE(refused_before_event_wait);
    CASE(refused_before_context_wait);
    CASE(refused_before_copy);
    CASE(stopped);
    REQUIRE(has_run);
}

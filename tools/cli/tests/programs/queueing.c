// Who makes `--auto-graph`'s queued operations, and what may overtake them. It needs `loader.c`. A case
// that ends has checked its own results.
//
//     queueing CASE
#include <dlfcn.h>
#include <sched.h>
#include <unistd.h>

#include "common.h"

CUresult cuFuncSetAttribute(CUfunction, int attribute, int value);
CUresult cuMemsetD8Async(CUdeviceptr, unsigned char, size_t, CUstream);
CUresult cuMemsetD16Async(CUdeviceptr, unsigned short, size_t, CUstream);
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *, CUfunction, int block_size, size_t shared_bytes);

static CUstream stream;
static CUdeviceptr words;
static pthread_t main_thread;
static _Atomic int launches, launches_by_others;
static _Atomic bool blocks, is_blocked;

static void *redirect(const char *name, void *function) {
    void *(*in_loader)(const char *, void *) = dlsym(RTLD_DEFAULT, "loader_redirect");
    REQUIRE(in_loader);
    return in_loader(name, function);
}

static CUresult (*real_launch)(const void *, CUfunction, void **, void **);

// The shim sends queued launches by cuLaunchKernelEx. They block as at a full queue of the driver's.
static CUresult watch_launch(const void *config, CUfunction function, void **parameters, void **extra) {
    for (; blocks; usleep(1000)) is_blocked = true;
    launches++;
    launches_by_others += !pthread_equal(pthread_self(), main_thread);
    return real_launch(config, function, parameters, extra);
}

static void hop(int n, CUstream on) {
    CUdeviceptr from = words + 4 * n, to = from + 4;
    CHECK(cuLaunchKernel(gw_copy, 1, 1, 1, 1, 1, 1, 0, on, (void *[]){&from, &to, &(unsigned){1}}, NULL));
}

static unsigned word(int n) {
    unsigned value;
    CHECK(cuCtxSynchronize());
    CHECK(cuMemcpyDtoH_v2(&value, words + 4 * n, 4));
    return value;
}

// Runs this short never become graphs. The host waits for each with no call.
static void short_runs(int most, bool until_another_launches) {
    for (unsigned step = 1; step <= most && !(until_another_launches && launches_by_others); step++) {
        CHECK(cuMemsetD32Async(words, step, 1, stream));
        hop(0, stream), hop(1, stream);
        while (*(volatile unsigned *)(words + 8) != step) usleep(100);
        CHECK(cuStreamSynchronize(stream));
    }
}

static void by_the_worker(void) {
    short_runs(50000, true);
    REQUIRE(launches_by_others > 0);
}

static void on_one_core(void) {
    short_runs(100, false);
    REQUIRE(launches >= 190);
}

static void memsets_and_copies(void) {
    CUstream other = new_stream(0);
    for (unsigned step = 1; step <= 50; step++) {
        CHECK(cuMemsetD32Async(words, step << 24, 1, CU_STREAM_LEGACY));
        CHECK(cuMemsetD16Async(words, step << 8, 1, other));
        hop(0, CU_STREAM_LEGACY);
        CHECK(cuMemsetD8Async(words + 4, step, 1, other));
        CHECK(cuOccupancyMaxActiveBlocksPerMultiprocessor(&(int){0}, gw_copy, 32, 0));
        CHECK(cuMemcpyDtoDAsync_v2(words + 8, words + 4, 4, CU_STREAM_LEGACY));
        hop(2, other);
        REQUIRE(word(3) == (step << 24 | step << 8 | step));
    }
}

static CUdeviceptr freed;
static __typeof__(cuMemcpyDtoDAsync_v2) *real_copy;

// The simulated driver would take it.
static CUresult refuse_freed(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream on) {
    return to == freed || from == freed ? 1 : real_copy(to, from, bytes, on);
}

static void bad_memsets_and_copies(void) {
    freed = filled(0);
    for (int round = 0; round < 3; round++) {
        CHECK(cuMemsetD32Async(freed, 1, WORDS, stream));
        CHECK(cuMemcpyDtoDAsync_v2(words, freed, BYTES, stream));
    }
    CHECK(cuStreamSynchronize(stream));
    CHECK(cuMemFree_v2(freed));
    real_copy = redirect("cuMemcpyDtoDAsync_v2", refuse_freed);
    for (int bad = 0; bad < 5; bad++) {
        CHECK(cuMemsetD32Async(words, 7, WORDS, stream));
        REQUIRE((bad == 0   ? cuMemsetD32Async(words + 2, 1, 1, stream)
                 : bad == 1 ? cuMemsetD32Async(words, 1, 1 << 28, stream)
                 : bad == 2 ? cuMemcpyDtoDAsync_v2(freed, words, 4, stream)
                 : bad == 3 ? cuMemcpyDtoDAsync_v2(words, freed, 4, stream)
                            : cuMemcpyDtoDAsync_v2(words, source, 1 << 30, stream)) != CUDA_SUCCESS);
    }
    REQUIRE(word(0) == 7);
}

// More than the ring holds, with no call between them.
static void long_run(void) {
    for (unsigned step = 1; step <= 2000; step++) {
        CHECK(cuMemsetD32Async(words, step, 1, stream));
        for (int n = 0; n < 3; n++) hop(n, stream);
    }
    REQUIRE(word(3) == 2000);
}

static void beside_blocked_queue(void *(*other)(void *), void *data) {
    pthread_t thread;
    short_runs(3, false);
    blocks = true;
    REQUIRE(!pthread_create(&thread, NULL, other, data));
    CHECK(cuMemsetD32Async(words, PATTERN, 1, stream));
    hop(0, stream), hop(1, stream);
    REQUIRE(!pthread_join(thread, NULL) && word(2) == PATTERN);
}

static void await_block(void) {
    CHECK(cuCtxSetCurrent(context));
    while (!is_blocked) usleep(1000);
}

static void *unblock_after_own_work(void *own) {
    await_block();
    CUevent event = new_event();
    CHECK(cuMemsetD32Async(words + 40, 5, 1, own));
    // Each would take 50 ms if it waited for the queue anew.
    for (int i = 0; i < 5000; i++) hop(10, own);
    CHECK(cuEventRecord(event, own));
    CHECK(cuEventSynchronize(event));
    REQUIRE(*(volatile unsigned *)(words + 44) == 5);
    CHECK(cuStreamDestroy_v2(own));
    blocks = false;
    return NULL;
}

static void unordered_work_goes_ahead(void) {
    CUstream own = new_stream(CU_STREAM_NON_BLOCKING);
    hop(10, own);
    CHECK(cuStreamSynchronize(own));
    beside_blocked_queue(unblock_after_own_work, own);
}

static CUcontext second_context(void) {
    CUcontext second;
    CHECK(cuCtxCreate_v2(&second, 0, 0));
    CHECK(cuCtxSetCurrent(context));
    return second;
}

static void *unblock_after_legacy_work(void *second) {
    await_block();
    CHECK(cuCtxSetCurrent(second));
    CHECK(cuMemsetD32Async(source, 1, 1, CU_STREAM_LEGACY));
    blocks = false;
    return NULL;
}

static void other_contexts_go_ahead(void) {
    stream = CU_STREAM_LEGACY;
    beside_blocked_queue(unblock_after_legacy_work, second_context());
}

static void attribute_of_two_contexts(void) {
    enum { MAX_DYNAMIC_SHARED = 8, MUCH = 64 << 10 };
    CUcontext second = second_context();
    CHECK(cuFuncSetAttribute(gw_spin, MAX_DYNAMIC_SHARED, MUCH));
    CHECK(cuCtxSetCurrent(second));
    CHECK(cuFuncSetAttribute(gw_spin, MAX_DYNAMIC_SHARED, 1024));
    CHECK(cuCtxSetCurrent(context));
    hop(0, stream);
    CHECK(cuFuncSetAttribute(gw_spin, MAX_DYNAMIC_SHARED, MUCH));
    CHECK(cuLaunchKernel(gw_spin, 1, 1, 1, 1, 1, 1, MUCH, stream, (void *[]){&(uint64_t){1}}, NULL));
}

static void *unblock_later(void *unused) {
    usleep(300000);
    blocks = false;
    return NULL;
}

static void *overwrite_input(void *unused) {
    pthread_t timer;
    await_block();
    REQUIRE(!pthread_create(&timer, NULL, unblock_later, NULL));
    CHECK(cuMemsetD32Async(words, 0, 1, stream));
    REQUIRE(!blocks && !pthread_join(timer, NULL));
    return NULL;
}

static void ordered_work_waits(void) { beside_blocked_queue(overwrite_input, NULL); }

static void *exit_now(void *unused) {
    await_block();
    exit(0);
}

static void exit_goes_ahead(void) { beside_blocked_queue(exit_now, NULL); }

int main(int argc, char **argv) {
    REQUIRE(argc == 2);
    if (!strcmp(argv[1], "on_one_core")) {
        cpu_set_t one = {0};
        CPU_SET(sched_getcpu(), &one);
        REQUIRE(!sched_setaffinity(0, sizeof one, &one));
    }
    start();
    stream = new_stream(CU_STREAM_NON_BLOCKING), words = filled(0), main_thread = pthread_self();
    real_launch = redirect("cuLaunchKernelEx", watch_launch);
#define CASE(name) if (!strcmp(argv[1], #name)) return name(), 0
    CASE(by_the_worker);
    CASE(on_one_core);
    CASE(memsets_and_copies);
    CASE(bad_memsets_and_copies);
    CASE(long_run);
    CASE(unordered_work_goes_ahead);
    CASE(ordered_work_waits);
    CASE(exit_goes_ahead);
    CASE(other_contexts_go_ahead);
    CASE(attribute_of_two_contexts);
    return 2;
}

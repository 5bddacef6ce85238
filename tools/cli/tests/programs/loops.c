// Loops whose iterations are known. See twins.h.
#include <time.h>

#include "twins.h"

enum { ITERATIONS = 200, LAUNCHES = 30 };

static void layers(int count, unsigned batch) {
    CUDA_KERNEL_NODE_PARAMS kernel = COPY_KERNEL(source, result);
    kernel.grid[0] = batch;
    for (int layer = 0; layer < count; layer++) launch(&kernel, a);
}

static CUgraphExec captured(int count, unsigned batch) {
    CUgraph graph;
    CHECK(cuStreamBeginCapture_v2(a, 0));
    layers(count, batch);
    CHECK(cuStreamEndCapture(a, &graph));
    return instantiate(graph);
}

static void read_back(unsigned count) {
    unsigned words[WORDS];
    CHECK(cuMemcpyDtoHAsync_v2(words, result, 4 * count, a));
    CHECK(cuStreamSynchronize(a));
    REQUIRE(words[0] == PATTERN);
}

static void step(void) { layers(LAUNCHES, 1); }

static void eager(void) {
    CUgraphExec exec = captured(LAUNCHES, 1);
    for (int i = 0; i < ITERATIONS; i++) {
        if (faulty)
            step();
        else
            CHECK(cuGraphLaunch(exec, a));
        read_back(1);
    }
}

static void never_waits(void) {
    for (int i = 0; i < 3 * ITERATIONS; i++) {
        step();
        CHECK(cuLaunchKernel(takes_struct, 1, 1, 1, 1, 1, 1, 0, a, (void *[]){(char[24]){0}}, NULL));
    }
    read_back(1);
}

static void check_range(void) {
    read_back(1);
    nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
}

static void waits_in_layers(void) {
    CUgraphExec layer = captured(LAUNCHES, 1), head = captured(2 * LAUNCHES, 1);
    for (int i = 0; i < ITERATIONS; i++) {
        for (int number = 0; number < 4; number++) {
            CHECK(cuGraphLaunch(layer, a));
            if (faulty) check_range();
        }
        run_to_end(head);
    }
}

// Without the last wait, the graphs could be those of six buffers.
static void equal_pieces(void) {
    CUgraphExec pieces[6];
    for (int i = 0; i < 6; i++) pieces[i] = captured(LAUNCHES, 1);
    for (int i = 0; i < ITERATIONS; i++) {
        for (int number = 0; number < 6; number++) {
            CHECK(cuGraphLaunch(pieces[number], a));
            check_range();
        }
        if (faulty) CHECK(cuCtxSynchronize());
    }
}

// It waits for the GPU with no call that could end a sample.
static void polls_memory(void) {
    volatile unsigned *pinned;
    CHECK(cuMemAllocHost_v2((void **)&pinned, BYTES));
    for (int i = 0; i < 10; i++) {
        pinned[0] = 0;
        step();
        launch(&COPY_KERNEL(source, (CUdeviceptr)pinned), a);
        while (pinned[0] != PATTERN) {}
    }
    read_back(1);
}

// It goes on for long enough to be sampled, however fast the machine.
static void lasting(void) {
    CUgraphExec exec = captured(LAUNCHES, 1);
    for (int i = 0; i < ITERATIONS; i++) {
        step();
        CHECK(cuGraphLaunch(exec, a));
        read_back(1);
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
}

// As in XLA, a callback tells the host of each step's end.
static void post(void *semaphore) { sem_post(semaphore); }

static void waits_unseen(void) {
    CUevent event = new_event();
    sem_t done;
    sem_init(&done, 0, 0);
    for (int i = 0; i < ITERATIONS / 4; i++) {
        step();
        CHECK(cuEventRecord(event, a));
        CHECK(cuStreamWaitEvent(b, event, 0));
        CHECK(cuLaunchHostFunc(b, post, &done));
        REQUIRE(!sem_wait(&done));
    }
}

// As a DataLoader does, it now and then finds the last step's event finished before the next upload.
static void uploads(void) {
    unsigned words[WORDS] = {0};
    CUevent event = new_event();
    CUdeviceptr input = filled(0);
    sem_t done;
    sem_init(&done, 0, 0);
    for (int i = 0; i < ITERATIONS; i++) {
        CHECK(cuMemcpyHtoDAsync_v2(input, words, sizeof words, a));
        step();
        CHECK(cuEventRecord(event, a));
        if (faulty && (i % 16 == 9 || i % 32 == 10)) {
            CHECK(cuLaunchHostFunc(a, post, &done));
            REQUIRE(!sem_wait(&done));
            CHECK(cuEventQuery(event));
        }
    }
    read_back(1);
}

static void busiest_batch(void) {
    CUgraphExec smaller = captured(LAUNCHES, 8);
    for (int i = 0; i < 2 * ITERATIONS; i++) {
        if (i % 20 == 0 || !faulty)
            CHECK(cuGraphLaunch(smaller, a));
        else
            layers(LAUNCHES, 9);
        CHECK(cuStreamSynchronize(a));
    }
}

static _Atomic bool is_over;

static void *launch_and_wait(void *unused) {
    CHECK(cuCtxSetCurrent(context));
    while (!is_over) {
        launch(&COPY_KERNEL(source, result), b);
        CHECK(cuStreamSynchronize(b));
    }
    return NULL;
}

static void destroys_streams(void) {
    pthread_t other;
    CUdeviceptr own = filled(0);
    REQUIRE(!pthread_create(&other, NULL, launch_and_wait, NULL));
    for (int round = 0; round < 500; round++) {
        CUstream streams[40];
        for (int i = 0; i < 40; i++) streams[i] = new_stream(CU_STREAM_NON_BLOCKING);
        for (int i = 0; i < 40; i++) {
            launch(&COPY_KERNEL(source, own), streams[i]);
            CHECK(cuStreamDestroy_v2(streams[i]));
        }
    }
    is_over = true;
    REQUIRE(!pthread_join(other, NULL));
}

MAIN(CASE(eager), CASE(never_waits), CASE(waits_in_layers), CASE(polls_memory), CASE(lasting),
     CASE(waits_unseen), CASE(busiest_batch), CASE(destroys_streams), CASE(equal_pieces),
     CASE(uploads))

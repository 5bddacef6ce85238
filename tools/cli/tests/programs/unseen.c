// Correct programs whose order no driver call shows, or whose pointers are no uses.
// The twins are the same. See twins.h.
#include <unistd.h>

#include "nodes.h"
#include "twins.h"

enum { SIZE = 2 << 20 };

static CUfunction gw_signal, gw_await, takes_range;
static CUdeviceptr block;
static sem_t told;

static void load(void) {
    CUmodule module;
    CHECK(cuModuleLoadData(&module, ".version 8.0\n"
                                    ".entry gw_signal(.param .u64 flag, .param .u32 n) { ret; }\n"
                                    ".entry gw_await(.param .u64 flag, .param .u32 n) { ret; }\n"
                                    ".entry takes_range(.param .u64 a, .param .u64 b) { ret; }\n"));
    CHECK(cuModuleGetFunction(&gw_signal, module, "gw_signal"));
    CHECK(cuModuleGetFunction(&gw_await, module, "gw_await"));
    CHECK(cuModuleGetFunction(&takes_range, module, "takes_range"));
    REQUIRE(sem_init(&told, 0, 0) == 0);
}

#define KERNEL(function, ...)                                                                      \
    (&(CUDA_KERNEL_NODE_PARAMS){function, {1, 1, 1}, {1, 1, 1}, 0, (void *[]){__VA_ARGS__}})
#define SIGNAL(flag) KERNEL(gw_signal, &(CUdeviceptr){flag}, &(unsigned){1})
#define AWAIT(flag) KERNEL(gw_await, &(CUdeviceptr){flag}, &(unsigned){1})
#define RANGE(begin, end) KERNEL(takes_range, &(CUdeviceptr){begin}, &(CUdeviceptr){end})

static void tell_host(void *unused) { sem_post(&told); }

static void await_telling(void *unused) {
    while (sem_wait(&told) != 0) {}
}

static volatile unsigned *pinned_word(void) {
    void *word;
    CHECK(cuMemAllocHost_v2(&word, 64));
    return memset(word, 0, 64);
}

// Begins a capture on `a` that copies a pool's block to `result`.
static void capture_use(void) {
    load();
    CHECK(cuMemAllocAsync(&block, BYTES, a));
    CHECK(cuMemsetD32Async(block, PATTERN, WORDS, a));
    CHECK(cuCtxSynchronize());
    CHECK(cuStreamBeginCapture_v2(a, CU_STREAM_CAPTURE_MODE_RELAXED));
    launch(&COPY_KERNEL(block, result), a);
}

static void launch_capture(void) {
    CUgraph graph;
    CHECK(cuStreamEndCapture(a, &graph));
    CHECK(cuGraphLaunch(instantiate(graph), a));
}

// In these the graph says that it is done with the block, and then waits for what follows the free.
static void device_flag(void) {
    CUdeviceptr flags = filled(0);
    capture_use();
    launch(SIGNAL(flags), a);
    launch(AWAIT(flags + 128), a);
    launch_capture();
    launch(AWAIT(flags), b);
    CHECK(cuMemFreeAsync(block, b));
    launch(SIGNAL(flags + 128), b);
    tell(ends_right(result));
}

static void free_then_let_go(CUdeviceptr flag) {
    CHECK(cuMemFreeAsync(block, b));
    CHECK(cuMemsetD32Async(flag, 1, 1, b));
    tell(ends_right(result));
}

static void host_node(void) {
    CUdeviceptr flag = filled(0);
    capture_use();
    CHECK(cuLaunchHostFunc(a, tell_host, NULL));
    launch(AWAIT(flag), a);
    launch_capture();
    await_telling(NULL);
    free_then_let_go(flag);
}

static void polled_word(void) {
    CUdeviceptr flag = filled(0);
    volatile unsigned *word = pinned_word();
    capture_use();
    launch(SIGNAL((uintptr_t)word), a);
    launch(AWAIT(flag), a);
    launch_capture();
    while (!*word) usleep(100);
    free_then_let_go(flag);
}

// The graph says that it has allocated the block, and then waits for what follows the use.
static void announced_allocation(void) {
    CUdeviceptr flag = filled(0);
    volatile unsigned *word = pinned_word();
    load();
    CHECK(cuStreamBeginCapture_v2(a, CU_STREAM_CAPTURE_MODE_RELAXED));
    CHECK(cuMemAllocAsync(&block, BYTES, a));
    launch(SIGNAL((uintptr_t)word), a);
    launch(AWAIT(flag), a);
    launch_capture();
    while (!*word) usleep(100);
    launch(&COPY_KERNEL(source, block), b);
    CHECK(cuMemsetD32Async(flag, 1, 1, b));
    bool is_right = ends_right(block);
    CHECK(cuMemFreeAsync(block, b));
    tell(is_right);
}

// The host lets `b` go on once it has seen the allocation finish.
static void host_function(void) {
    load();
    hold(a);
    CHECK(cuMemAllocAsync(&block, BYTES, a));
    CHECK(cuLaunchHostFunc(b, await_telling, NULL));
    launch(&COPY_KERNEL(source, block), b);
    release();
    CHECK(cuStreamSynchronize(a));
    tell_host(NULL);
    tell(ends_right(block));
}

// Gives a finished block, which `block` adjoins. That one's allocation waits for `release`.
static CUdeviceptr before_held_block(void) {
    CUdeviceptr first;
    load();
    CHECK(cuMemAllocAsync(&first, SIZE, b));
    CHECK(cuStreamSynchronize(b));
    hold(a);
    CHECK(cuMemAllocAsync(&block, SIZE, a));
    REQUIRE(block == first + SIZE);
    return first;
}

static void launch_and_wait_thrice(CUdeviceptr begin, CUdeviceptr end) {
    for (int round = 0; round < 3; round++) {
        // A new stream has not been made to wait before.
        CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
        launch(RANGE(begin, end), stream);
        // A wait through the driver would tell the shim that the allocation had finished.
        volatile unsigned *done = pinned_word();
        launch(SIGNAL((uintptr_t)done), stream);
        while (!*done) usleep(100);
    }
    tell(ends_right(source));
}

static void end_pointer(void) {
    CUdeviceptr first = before_held_block();
    launch_and_wait_thrice(first, first + SIZE);
}

// Nothing tells this from a use.
static void ignored_pointer(void) {
    CUdeviceptr first = before_held_block();
    launch_and_wait_thrice(first, block + 64);
}

// The same addresses as `end_pointer`, but a count says how far the input goes. This one is a race.
static void adjoining_output(void) {
    CUdeviceptr first = before_held_block();
    CHECK(cuMemsetD32Async(first, PATTERN, SIZE / 4, b));
    launch(KERNEL(gw_copy, &first, &block, &(unsigned){SIZE / 4}), b);
    tell(ends_right(block));
}

static void end_pointer_at_freed_block(void) {
    CUdeviceptr first, second;
    load();
    CHECK(cuMemAlloc_v2(&first, SIZE));
    CHECK(cuMemAlloc_v2(&second, SIZE));
    REQUIRE(second == first + SIZE);
    CUgraphExec exec = instantiate(graph_of(RANGE(first, second)));
    CHECK(cuMemFree_v2(second));
    run_to_end(exec);
    tell(ends_right(source));
}

static void end_pointer_in_graph(void) {
    CUgraph graph = new_graph();
    CUdeviceptr blocks[2];
    CUgraphNode born[2];
    load();
    for (int i = 0; i < 2; i++) {
        CUDA_MEM_ALLOC_NODE_PARAMS params = {ON_DEVICE(0), .bytesize = SIZE};
        CHECK(cuGraphAddMemAllocNode(&born[i], graph, NULL, 0, &params));
        blocks[i] = params.dptr;
    }
    REQUIRE(blocks[1] == blocks[0] + SIZE);
    for (int i = 0; i < 2; i++)
        add_free(graph, add_kernel(graph, born[i], RANGE(blocks[i], blocks[i] + SIZE)), blocks[i]);
    run_to_end(instantiate(graph));
    tell(ends_right(source));
}

// One branch waits for the other to have gone past its free node.
static void flags_between_branches(void) {
    CUdeviceptr flags = filled(0);
    CUgraph graph = new_graph();
    load();
    CUgraphNode born = add_allocation(graph, NULL, &block);
    CUgraphNode freed = add_free(graph, add_fill(graph, born, block, PATTERN), block);
    add_kernel(graph, freed, SIGNAL(flags));
    add_kernel(graph, add_kernel(graph, born, AWAIT(flags)), RANGE(source, block + 64));
    run_to_end(instantiate(graph));
    tell(ends_right(source));
}

// The same, where the host waits for an event behind the free and then lets the other branch go on.
static void event_between_branches(void) {
    CUevent event = new_event();
    CUgraph graph = new_graph();
    CUgraphNode record, held;
    load();
    CUgraphNode born = add_allocation(graph, NULL, &block);
    CUgraphNode freed = add_free(graph, add_fill(graph, born, block, PATTERN), block);
    CHECK(cuGraphAddEventRecordNode(&record, graph, &freed, 1, event));
    CHECK(cuGraphAddHostNode(&held, graph, &born, 1, (void *[]){await_telling, NULL}));
    add_kernel(graph, held, RANGE(source, block + 64));
    CHECK(cuGraphLaunch(instantiate(graph), a));
    CHECK(cuEventSynchronize(event));
    tell_host(NULL);
    tell(ends_right(source));
}

// A child graph says that it is done with the block, and waits for what follows the free.
static void flags_in_workspace(void) {
    CUdeviceptr workspace;
    CUgraph graph = new_graph(), child = new_graph();
    load();
    CHECK(cuMemAlloc_v2(&workspace, SIZE));
    CUdeviceptr done = workspace + SIZE - 8, freed = done + 4;
    CHECK(cuMemsetD32Async(done, 0, 2, a));
    CUgraphNode born = add_allocation(graph, NULL, &block);
    CUgraphNode filled = add_fill(graph, born, block, PATTERN);
    add_kernel(child, add_kernel(child, add_copy(child, NULL, block, result), SIGNAL(done)),
               AWAIT(freed));
    add_child(graph, filled, child);
    add_kernel(graph, add_free(graph, add_kernel(graph, filled, AWAIT(done)), block), SIGNAL(freed));
    run_to_end(instantiate(graph));
    tell(ends_right(result));
}

// Two memsets of one buffer, which only a flag orders.
static void flag_between_memsets(void) {
    CUdeviceptr flag = filled(0);
    CUgraph graph = new_graph();
    load();
    add_kernel(graph, add_fill(graph, NULL, result, 1), SIGNAL(flag));
    add_fill(graph, add_kernel(graph, NULL, AWAIT(flag)), result, PATTERN);
    run_to_end(instantiate(graph));
    tell(ends_right(result));
}

// The end of a graph's block lies inside a larger one, which another graph had at that address.
static void end_pointer_in_former_block(void) {
    CUdeviceptr former;
    CUgraph first = new_graph(), second = new_graph();
    CUgraphNode born;
    CUDA_MEM_ALLOC_NODE_PARAMS params = {ON_DEVICE(0), .bytesize = 2 * BYTES};
    load();
    CHECK(cuGraphAddMemAllocNode(&born, first, NULL, 0, &params));
    former = params.dptr;
    CUgraphExec exec = instantiate(first);
    run_to_end(exec);
    CHECK(cuMemFree_v2(former));
    CHECK(cuGraphExecDestroy(exec));
    CHECK(cuGraphDestroy(first));
    born = add_allocation(second, NULL, &block);
    REQUIRE(block == former);
    add_free(second, add_kernel(second, born, RANGE(block, block + BYTES)), block);
    run_to_end(instantiate(second));
    tell(ends_right(source));
}

// A race. Both streams set one word, but the first does so before the use and waits for nothing.
static void word_set_earlier(void) {
    CUdeviceptr word = filled(0), again;
    CUevent event = new_event();
    capture_use();
    launch(SIGNAL(word), a);
    CUgraph graph;
    CHECK(cuStreamEndCapture(a, &graph));
    launch(SIGNAL(word), b);
    CHECK(cuEventRecord(event, b));
    CHECK(cuStreamWaitEvent(a, event, 0));
    hold(a);
    CHECK(cuGraphLaunch(instantiate(graph), a));
    CHECK(cuMemFreeAsync(block, b));
    CHECK(cuMemAllocAsync(&again, BYTES, b));
    tell(ends_right(result));
}

// A race, though both streams read one managed table.
static void shared_table(void) {
    CUdeviceptr table, spare = filled(0), again;
    CHECK(cuMemAllocManaged(&table, BYTES, CU_MEM_ATTACH_GLOBAL));
    CHECK(cuMemAllocAsync(&block, BYTES, a));
    CHECK(cuMemsetD32Async(block, PATTERN, WORDS, a));
    CHECK(cuCtxSynchronize());
    hold(a);
    launch(&COPY_KERNEL(table, spare), a);
    launch(&COPY_KERNEL(block, result), a);
    launch(&COPY_KERNEL(table, spare + 128), b);
    CHECK(cuMemFreeAsync(block, b));
    CHECK(cuMemAllocAsync(&again, BYTES, b));
    tell(ends_right(result));
}

// The pool has room for one block, which the graph is done with and goes on waiting.
static void full_pool(void) {
    CUmemoryPool pool;
    CUdeviceptr flag = filled(0), again;
    CUmemPoolProps properties = ON_DEVICE(0);
    properties.maxSize = 32 << 20;
    load();
    CHECK(cuMemPoolCreate(&pool, &properties));
    CHECK(cuMemAllocFromPoolAsync(&block, properties.maxSize, pool, a));
    CHECK(cuMemsetD32Async(block, PATTERN, WORDS, a));
    CUgraph graph = graph_of(&COPY_KERNEL(block, result));
    CUgraphNode use, node;
    CHECK(cuGraphGetNodes(graph, &use, &(size_t){1}));
    CHECK(cuGraphAddHostNode(&node, graph, &use, 1, (void *[]){tell_host, NULL}));
    add_kernel(graph, node, AWAIT(flag));
    CHECK(cuGraphLaunch(instantiate(graph), a));
    await_telling(NULL);
    CHECK(cuMemFreeAsync(block, b));
    REQUIRE(cuMemFreeAsync(block, b) == CUDA_ERROR_INVALID_VALUE);
    CHECK(cuMemAllocFromPoolAsync(&again, properties.maxSize, pool, b));
    CHECK(cuMemsetD32Async(flag, 1, 1, b));
    tell(ends_right(result));
}

MAIN(CASE(device_flag), CASE(host_node), CASE(polled_word), CASE(host_function), CASE(end_pointer),
     CASE(ignored_pointer), CASE(adjoining_output), CASE(end_pointer_at_freed_block),
     CASE(end_pointer_in_graph), CASE(flags_between_branches), CASE(flags_in_workspace),
     CASE(event_between_branches), CASE(announced_allocation),
     CASE(flag_between_memsets), CASE(end_pointer_in_former_block), CASE(word_set_earlier),
     CASE(shared_table), CASE(full_pool))

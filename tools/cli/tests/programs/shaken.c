// Races that their programs win unless something is late. See twins.h.
#include <unistd.h>

#include "real_kernels.h"
#include "twins.h"

enum { MILLISECOND = 1000000 };

CUresult cuFuncGetAttribute(int *, int attribute, CUfunction);
CUresult cuStreamGetCaptureInfo_v2(CUstream, int *status, uint64_t *id, CUgraph *, const CUgraphNode **, size_t *);

static CUresult (*get_attribute)(int *, int, CUfunction);
static bool asks_for_capture;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static volatile bool is_configured;
static volatile int block_size;
static sem_t first_has_begun;

static void configure(void) {
    int most = 1024;
    is_configured = true;
    if (asks_for_capture) CHECK(cuStreamGetCaptureInfo_v2(a, &(int){0}, NULL, NULL, NULL, NULL));
    else CHECK(get_attribute ? get_attribute(&most, 0, gw_copy) : cuFuncGetAttribute(&most, 0, gw_copy));
    block_size = most;
}

static int blocks_for(int elements) { return elements / block_size; }

static void *worker(void *is_second) {
    CHECK(cuCtxSetCurrent(context));
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CUdeviceptr out = filled(0);
    is_second ? sem_wait(&first_has_begun), usleep(20000) : sem_post(&first_has_begun);
    if (!faulty) pthread_mutex_lock(&lock);
    if (!is_configured) configure();
    if (!faulty) pthread_mutex_unlock(&lock);
    REQUIRE(blocks_for(1 << 20) > 0);
    launch(&COPY_KERNEL(source, out), stream);
    CHECK(cuStreamSynchronize(stream));
    return NULL;
}

static void ready_before_it_is(void) {
    pthread_t threads[2];
    load_kernels(), sem_init(&first_has_begun, 0, 0);
    for (size_t i = 0; i < 2; i++) pthread_create(&threads[i], NULL, worker, (void *)i);
    for (size_t i = 0; i < 2; i++) pthread_join(threads[i], NULL);
}

static void ready_before_it_is_by_the_resolver(void) {
    CHECK(cuGetProcAddress_v2("cuFuncGetAttribute", (void **)&get_attribute, 12000, 0, NULL));
    ready_before_it_is();
}

static void ready_before_a_capture_query(void) {
    asks_for_capture = true;
    ready_before_it_is();
}

static CUdeviceptr middle, producer, consumer;

static void set_up_routes(void) {
    load_kernels();
    middle = filled(0);
    producer = set_route(buffer(), source, middle), consumer = set_route(buffer(), middle, result);
    // The first launch of each loads it, which waits for the device.
    launch(&SPIN_KERNEL(1), b), launch(&ROUTED_KERNEL(consumer), b);
    CHECK(cuCtxSynchronize());
}

static void produce(void) { launch(&ROUTED_KERNEL(producer), a); }

static bool race_on_streams(void) {
    set_up_routes();
    produce();
    order_unless_faulty(a, b);
    launch(&SPIN_KERNEL(2 * MILLISECOND), b), launch(&ROUTED_KERNEL(consumer), b);
    return ends_right(result);
}

static void between_streams(void) { REQUIRE(race_on_streams()); }

static void only_printed(void) {
    tell(race_on_streams());
    printf("took %d ms\n", getpid());
}

static void never_ends(void) {
    while (!race_on_streams()) pause();
}

static void after_a_memset(void) {
    set_up_routes();
    CHECK(cuMemsetD32_v2(middle, PATTERN, WORDS));
    order_unless_faulty(CU_STREAM_LEGACY, b);
    launch(&SPIN_KERNEL(2 * MILLISECOND), b), launch(&ROUTED_KERNEL(consumer), b);
    REQUIRE(ends_right(result));
}

static CUgraph branches(void) {
    CUgraph graph = new_graph();
    CUgraphNode root = add_fill(graph, NULL, result, 0);
    CUgraphNode produced = add_kernel(graph, root, &ROUTED_KERNEL(producer));
    CUgraphNode spun = add_kernel(graph, root, &SPIN_KERNEL(2 * MILLISECOND));
    CUgraphNode consumed = add_kernel(graph, spun, &ROUTED_KERNEL(consumer));
    if (!faulty) add_edge(graph, produced, consumed);
    return graph;
}

static void between_branches(void) {
    set_up_routes();
    CUgraphExec exec = instantiate(branches());
    CUgraph second = branches();
    update(exec, second);
    REQUIRE(edge_count(second) == (faulty ? 3 : 4));
    run_to_end(exec);
    REQUIRE(ends_right(result));
}

// The use has no order after the allocation, which has mostly finished.
static void allocation_mostly_finished(void) {
    CUdeviceptr block;
    set_up_routes();
    launch(&SPIN_KERNEL(1), a);
    CHECK(cuMemAllocAsync(&block, BYTES, a));
    order_unless_faulty(a, b);
    usleep(60000);
    launch(&COPY_KERNEL(source, block), b);
    CHECK(cuCtxSynchronize());
}

MAIN(CASE(ready_before_it_is), CASE(ready_before_it_is_by_the_resolver), CASE(between_streams),
     CASE(only_printed), CASE(never_ends), CASE(after_a_memset), CASE(between_branches),
     CASE(allocation_mostly_finished), CASE(ready_before_a_capture_query))

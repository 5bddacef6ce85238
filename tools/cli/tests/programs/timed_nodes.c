// Graphs that are replayed for long enough for --profile to time their nodes. See twins.h.
#include <time.h>

#include "../../../../include/graphwarden.h"
#include "twins.h"

enum { ROUNDS = 400 };

static void slow_layer(void) { spin(a); }

static void quick_layers(CUdeviceptr from, CUdeviceptr to, CUstream stream) {
    for (int i = 0; i < 5; i++) launch(&COPY_KERNEL(from, to), stream);
}

static void rest(void) { nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL); }

static unsigned first_word(CUdeviceptr memory) {
    unsigned word;
    CHECK(cuCtxSynchronize());
    CHECK(cuMemcpyDtoH_v2(&word, memory, sizeof word));
    return word;
}

static void fill(CUdeviceptr memory, unsigned value) {
    CHECK(cuMemsetD32_v2(memory, value, WORDS));
    CHECK(cuCtxSynchronize());
}

static void follow(CUstream earlier, CUstream later) {
    CUevent event = new_event();
    CHECK(cuEventRecord(event, earlier));
    CHECK(cuStreamWaitEvent(later, event, 0));
}

// The result is one launch behind the source, so a launch too many or too few shows.
static CUgraphExec delay_line(bool has_branch) {
    CUdeviceptr middle = filled(0), aside = filled(0);
    CUgraph graph;
    CHECK(cuStreamBeginCapture_v2(a, 0));
    if (has_branch) follow(a, b);
    quick_layers(source, aside, has_branch ? b : a);
    quick_layers(middle, result, a);
    slow_layer();
    quick_layers(source, middle, a);
    if (has_branch) follow(b, a);
    CHECK(cuStreamEndCapture(a, &graph));
    CUgraphExec exec = instantiate(graph);
    CHECK(cuGraphDestroy(graph));
    return exec;
}

static void replay(CUgraphExec exec) {
    for (unsigned round = 1; round <= ROUNDS; round++) {
        fill(source, round);
        CHECK(cuGraphLaunch(exec, a));
        REQUIRE(first_word(result) == round - 1);
        rest();
    }
    CHECK(cuGraphExecDestroy(exec));
}

static void chain(void) { replay(delay_line(false)); }

static void branches(void) { replay(delay_line(true)); }

// As in a server whose steps are mostly eager.
static void seldom(void) {
    graphwarden_block_allocated((void *)source, BYTES);
    CUgraphExec exec = delay_line(false);
    for (int round = 0; round < 40; round++) {
        for (int i = 0; i < 40; i++) quick_layers(source, result, a);
        for (int i = 0; i < 20; i++) rest();
        CHECK(cuCtxSynchronize());
        run_to_end(exec);
    }
}

// Only the driver's order among an executable's launches keeps the one on `b` after the one on `a`,
// which is the only one that follows another on its stream, and so can be a sample.
static void changes_stream(void) {
    CUstream third = new_stream(CU_STREAM_NON_BLOCKING);
    CUgraphExec exec = delay_line(false);
    for (unsigned round = 1; round <= ROUNDS; round++) {
        CHECK(cuGraphLaunch(exec, third));
        run_to_end(exec);
        fill(source, round);
        CHECK(cuGraphLaunch(exec, a));
        CHECK(cuGraphLaunch(exec, b));
        REQUIRE(first_word(result) == round);
        rest();
    }
}

// A copy that was made behind such work could wait for it for ever.
static void behind_held_work(void) {
    CUgraphExec exec = delay_line(false);
    for (unsigned round = 1; round <= ROUNDS; round++) {
        hold(b);
        CHECK(cuGraphLaunch(exec, a));
        release();
        CHECK(cuCtxSynchronize());
        rest();
    }
}

static void large(void) {
    CUgraph graph;
    CHECK(cuStreamBeginCapture_v2(a, 0));
    for (int i = 0; i < 61; i++) quick_layers(source, result, a);
    CHECK(cuStreamEndCapture(a, &graph));
    CUgraphExec exec = instantiate(graph);
    for (int round = 0; round < ROUNDS; round++) run_to_end(exec), rest();
}

static void patched(void) {
    CUgraph graph = graph_of(&COPY_KERNEL(source, filled(0)));
    CUgraphNode node;
    CHECK(cuGraphAddKernelNode_v2(&node, graph, NULL, 0, &COPY_KERNEL(source, filled(0))));
    CUgraphExec exec = instantiate(graph);
    CHECK(cuGraphExecKernelNodeSetParams_v2(exec, node, &COPY_KERNEL(source, result)));
    for (unsigned round = 1; round <= ROUNDS; round++) {
        fill(source, round);
        CHECK(cuGraphLaunch(exec, a));
        REQUIRE(first_word(result) == round);
        rest();
    }
}

MAIN(CASE(chain), CASE(branches), CASE(seldom), CASE(changes_stream), CASE(behind_held_work), CASE(large), CASE(patched))

// An allocator that carves blocks out of one allocation, and tells the shim of them.
//
//     blocks CASE sized|unsized|logged
#include "../../../../include/graphwarden.h"
#include "common.h"

static CUdeviceptr arena;
static CUstream stream;
static bool is_sized, is_logged;

static CUdeviceptr block(int slot) { return arena + slot * BYTES; }

// Once one stream has long had all the work, the shim logs changes from any such block on.
static void open_log(void) {
    if (is_logged) graphwarden_block_allocated((void *)block(7), BYTES), graphwarden_block_freed((void *)block(7));
}

static void allocate(int slot) { open_log(), graphwarden_block_allocated((void *)block(slot), is_sized ? BYTES : 0); }

static void drop(int slot) { open_log(), graphwarden_block_freed((void *)block(slot)); }

static void begin(void) { CHECK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL)); }

static void copy(int from, int to) { launch(&COPY_KERNEL(block(from), block(to)), stream); }

static CUgraph end(void) {
    CUgraph graph;
    CHECK(cuStreamEndCapture(stream, &graph));
    return graph;
}

static CUgraph captured_copy(int from, int to) { return begin(), copy(from, to), end(); }

// Block 4 is allocated and freed inside the capture.
static CUgraphExec with_scratch(void) {
    begin(), allocate(4), copy(0, 4), copy(4, 2), drop(4);
    return instantiate(end());
}

static void legacy(void) {
    CUgraphExec exec = instantiate(captured_copy(1, 3));
    drop(1);
    CHECK(cuGraphLaunch(exec, stream));
}

static CUgraphExec prepare(const char *name) {
#define IS(wanted) (!strcmp(name, wanted))
    CUgraphExec exec;
    if (IS("dropped_in_capture")) return begin(), copy(0, 2), drop(0), instantiate(end());
    if (IS("recycled_in_capture")) return begin(), drop(3), allocate(3), copy(0, 3), instantiate(end());
    if (IS("scratch_split")) {
        exec = with_scratch();
        char *first = (char *)block(4), *second = first + BYTES / 2;
        graphwarden_block_allocated(first, BYTES / 2), graphwarden_block_allocated(second, BYTES / 2);
        return graphwarden_block_freed(second), exec;
    }
    if (IS("scratch")) return with_scratch();
    if (IS("scratch_taken")) return exec = with_scratch(), allocate(4), exec;
    if (IS("scratch_lent")) return exec = with_scratch(), allocate(4), drop(4), exec;
    if (IS("reused_by_same_call")) {
        for (int round = 0; round < 2; round++) {
            allocate(5);
            if (round == 0) exec = instantiate(captured_copy(5, 2)), drop(5);
        }
        return exec;
    }
    if (IS("later_owner")) return exec = instantiate(captured_copy(0, 5)), allocate(5), drop(5), exec;

    exec = instantiate(captured_copy(0, 2));
    if (IS("dropped")) return drop(0), exec;
    if (IS("dropped_twice")) return legacy(), drop(0), exec;
    if (IS("reused")) return drop(0), allocate(0), exec;
    if (IS("neighbour")) return drop(1), exec;
    if (IS("retained")) return graphwarden_block_retained((void *)block(0)), drop(0), exec;
    REQUIRE(IS("updated") || IS("renewed") || IS("updated_in_vain"));
    drop(0);
    if (IS("renewed")) allocate(0);
    CHECK(cuGraphExecUpdate_v2(exec, captured_copy(IS("updated"), 2), &(CUgraphExecUpdateResultInfo){0}));
    return exec;
}

int main(int argc, char **argv) {
    REQUIRE(argc == 3);
    if (!graphwarden_block_freed) return puts("no shim"), 0;
    is_sized = strcmp(argv[2], "unsized");
    // Before cuInit, and nonsense.
    allocate(0);
    start();
    graphwarden_block_allocated((void *)-1, -1), graphwarden_block_freed(NULL), graphwarden_name_key(NULL, NULL);

    stream = new_stream(CU_STREAM_NON_BLOCKING);
    CHECK(cuMemAlloc_v2(&arena, 8 * BYTES));
    allocate(1), allocate(0), allocate(2), allocate(3);
    allocate(4), drop(4);
    is_logged = !strcmp(argv[2], "logged");
    for (int i = 0; is_logged && i < 12000; i++) copy(1, 3);
    CHECK(cuStreamSynchronize(stream));
    CUgraphExec exec = prepare(argv[1]);
    graphwarden_name_key(stream, "draft");
    for (int i = 0; i < 3; i++) {
        graphwarden_name_step(stream, "decode");
        CHECK(cuGraphLaunch(exec, stream));
        CHECK(cuStreamSynchronize(stream));
    }
    graphwarden_name_step(stream, "prefill");
    spin(stream);
    CHECK(cuStreamSynchronize(stream));
    return 0;
}

// Does some work as a graph, and then again with one thing changed.
//
//     changes reset|recapture|pieces|update WHAT
#include "nodes.h"

enum { SECRET = 0x5ec2e7aa };

static CUstream stream;
static CUdeviceptr first, second;
static const char *what = "";
static bool is_in_pieces;

static bool changed(const char *part) { return !strcmp(what, part); }

// Goes on with the capture in a second graph.
static void cut(void) {
    if (!is_in_pieces) return;
    CUgraph graph;
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphLaunch(instantiate(graph), stream));
    CHECK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
}

// Five operations. The third is the one that changes, unless the change needs another kind.
static void submit(void) {
    CUDA_KERNEL_NODE_PARAMS third = COPY_KERNEL(source, changed("pointer") ? second : first);
    *(unsigned *)third.kernelParams[2] -= changed("count");
    third.grid[1] += 3 * changed("grid");
    third.block[0] *= 1 + changed("block");
    third.sharedMemBytes = 128 * changed("shared");
    if (changed("kernel")) third.func = gw_copy_s;
    uint64_t all[] = {changed("struct"), SECRET, changed("address") ? second : first};

    launch(&COPY_KERNEL(source, first), stream);
    CHECK(cuMemsetD32Async(second, 0, changed("size") ? 1 : WORDS, stream));
    cut();
    launch(&third, stream);
    CHECK(cuLaunchKernel(takes_struct, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){all}, NULL));
    if (!changed("fewer")) launch(&COPY_KERNEL(first, second), stream);
    if (changed("more")) spin(stream);
}

static CUgraph capture(void) {
    CUgraph graph;
    CHECK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    submit();
    CHECK(cuStreamEndCapture(stream, &graph));
    if (changed("edge")) {
        CUgraphNode nodes[5];
        CHECK(cuGraphGetNodes(graph, nodes, &(size_t){5}));
        add_edge(graph, nodes[0], nodes[2]);
    }
    if (changed("node")) add_child(graph, NULL, new_graph());
    return graph;
}

static void run(CUgraphExec exec) {
    CHECK(cuGraphLaunch(exec, stream));
    CHECK(cuStreamSynchronize(stream));
}

int main(int argc, char **argv) {
    REQUIRE(argc == 3);
    start();
    stream = new_stream(CU_STREAM_NON_BLOCKING);
    first = filled(0), second = filled(0);
    CUgraphExec exec = instantiate(capture());
    run(exec), run(exec);

    what = argv[2];
    is_in_pieces = !strcmp(argv[1], "pieces");
    if (!strcmp(argv[1], "reset")) {
        submit();
        CHECK(cuStreamSynchronize(stream));
    } else if (is_in_pieces || !strcmp(argv[1], "recapture")) {
        run(instantiate(capture()));
    } else {
        REQUIRE(cuGraphExecUpdate_v2(exec, capture(), &(CUgraphExecUpdateResultInfo){0}));
    }
}

// Makes a graph of the same kernels again and again, and replays each a few times.
//
//     suite ROUNDS [WORD...]
//
// With no word that is a cache that keeps missing. `buffers` or `reference` make it a test suite.
//
//     buffers      each round allocates and frees its own
//     reference    each replay is checked against eager launches
//     warmup       each round launches its work eagerly before it captures it
//     kept         no graph is destroyed
#include "common.h"

enum { LAYERS = 32, REPLAYS = 3, SIZES = 3 };

static CUstream stream;
static char **words;

static bool has(const char *word) {
    for (char **each = words; *each; each++)
        if (!strcmp(*each, word)) return true;
    return false;
}

static void forward(CUdeviceptr in, CUdeviceptr out, int round) {
    CUDA_KERNEL_NODE_PARAMS layer = COPY_KERNEL(in, out);
    layer.grid[1] += round % SIZES;
    for (int i = 0; i < LAYERS; i++) launch(&layer, stream);
}

static unsigned first_word(CUdeviceptr memory) {
    unsigned word;
    CHECK(cuStreamSynchronize(stream));
    CHECK(cuMemcpyDtoH_v2(&word, memory, sizeof word));
    return word;
}

static void one_round(CUdeviceptr in, CUdeviceptr out, int round) {
    CUgraph graph;
    if (has("warmup")) forward(in, out, round), first_word(out);
    CHECK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    forward(in, out, round);
    CHECK(cuStreamEndCapture(stream, &graph));
    CUgraphExec exec = instantiate(graph);
    for (unsigned value = 1; value <= REPLAYS; value++) {
        CHECK(cuMemsetD32Async(in, value, WORDS, stream));
        CHECK(cuGraphLaunch(exec, stream));
        REQUIRE(first_word(out) == value);
        if (has("reference")) {
            forward(in, out, round);
            REQUIRE(first_word(out) == value);
        }
    }
    if (!has("kept")) CHECK(cuGraphExecDestroy(exec));
    CHECK(cuGraphDestroy(graph));
}

int main(int argc, char **argv) {
    REQUIRE(argc > 1);
    words = argv + 2;
    start();
    stream = new_stream(CU_STREAM_NON_BLOCKING);
    CUdeviceptr in = filled(0), out = filled(0);
    for (int round = 0; round < atoi(argv[1]); round++) {
        if (has("buffers")) {
            CHECK(cuMemFree_v2(in));
            CHECK(cuMemFree_v2(out));
            in = filled(0), out = filled(0);
        }
        one_round(in, out, round);
    }
}

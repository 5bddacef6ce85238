// One piece of work, run eager twice, captured once and replayed three times. Then it runs eager
// once with other arguments, once with another grid and once with another kernel.
#include "common.h"

static CUstream stream;

static void work(CUdeviceptr out, unsigned grid, CUfunction last) {
    CHECK(cuMemsetD32Async(out, 0, WORDS, stream));
    launch(&COPY_KERNEL(source, out), stream);
    CHECK(cuMemcpyDtoDAsync_v2(out, source, BYTES, stream));
    CUDA_KERNEL_NODE_PARAMS kernel = COPY_KERNEL(source, out);
    kernel.grid[2] = grid;
    kernel.func = last;
    launch(&kernel, stream);
}

static void eager_step(CUdeviceptr out, unsigned grid, CUfunction last) {
    work(out, grid, last);
    CHECK(cuStreamSynchronize(stream));
}

int main(void) {
    start();
    stream = new_stream(CU_STREAM_NON_BLOCKING);
    CUdeviceptr out = filled(0), other = filled(0);
    eager_step(out, 1, gw_copy);
    eager_step(out, 1, gw_copy);

    CUgraph graph;
    CHECK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    work(out, 1, gw_copy);
    CHECK(cuStreamEndCapture(stream, &graph));
    CUgraphExec exec = instantiate(graph);
    for (int i = 0; i < 4; i++) {
        CHECK(cuGraphLaunch(exec, stream));
        CHECK(cuStreamSynchronize(stream));
    }

    eager_step(other, 1, gw_copy);
    eager_step(out, 4, gw_copy);
    eager_step(out, 1, gw_copy_s);
    tell(ends_right(out));
    return 0;
}

// A racy graph launch while another thread captures in global mode, in which an event query from
// any thread would invalidate the capture.
//
//     capturing_thread legacy|created      the stream of the allocation
#include "common.h"

static pthread_barrier_t turn;
static CUstream capturing;

static void *capture(void *unused) {
    CUgraph graph;
    size_t nodes;
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuStreamBeginCapture_v2(capturing, CU_STREAM_CAPTURE_MODE_GLOBAL));
    spin(capturing);
    pthread_barrier_wait(&turn);
    pthread_barrier_wait(&turn);
    spin(capturing);
    CHECK(cuStreamEndCapture(capturing, &graph));
    CHECK(cuGraphGetNodes(graph, NULL, &nodes));
    REQUIRE(nodes == 2);
    return NULL;
}

int main(int argc, char **argv) {
    REQUIRE(argc == 2);
    start();
    // A blocking stream's capture is also invalidated by any use of the legacy stream.
    capturing = new_stream(CU_STREAM_DEFAULT);
    CUstream a = strcmp(argv[1], "legacy") ? new_stream(CU_STREAM_NON_BLOCKING) : CU_STREAM_LEGACY;
    CUstream b = new_stream(CU_STREAM_NON_BLOCKING);
    CUdeviceptr block;
    hold(a);
    CHECK(cuMemAllocAsync(&block, BYTES, a));

    pthread_t thread;
    REQUIRE(pthread_barrier_init(&turn, NULL, 2) == 0);
    REQUIRE(pthread_create(&thread, NULL, capture, NULL) == 0);
    pthread_barrier_wait(&turn);
    CHECK(cuGraphLaunch(instantiate(graph_of(&COPY_KERNEL(source, block))), b));
    pthread_barrier_wait(&turn);
    REQUIRE(pthread_join(thread, NULL) == 0);
    tell(ends_right(block));
    return 0;
}

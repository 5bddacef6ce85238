// After a racy allocation, its stream waits for a value that is written only after the graph. An
// edge from the end of that stream, instead of from the allocation, would deadlock.
//
//     later_work before|after      whether that wait is submitted before the launch
#include "common.h"

int main(int argc, char **argv) {
    REQUIRE(argc == 2);
    bool before = !strcmp(argv[1], "before");
    start();
    CUstream a = new_stream(CU_STREAM_NON_BLOCKING), b = new_stream(CU_STREAM_NON_BLOCKING);
    CUdeviceptr block, flag = filled(0);
    hold(a);
    CHECK(cuMemAllocAsync(&block, BYTES, a));
    if (before) CHECK(cuStreamWaitValue32_v2(a, flag, 1, 0));
    CHECK(cuGraphLaunch(instantiate(graph_of(&COPY_KERNEL(source, block))), b));
    CHECK(cuStreamWriteValue32_v2(b, flag, 1, 0));
    if (!before) CHECK(cuStreamWaitValue32_v2(a, flag, 1, 0));
    tell(ends_right(block));
    return 0;
}

// Prints the status of calls that the driver refuses, and then races, to show that the shim is
// still at work.
#include "common.h"

#define REFUSED(call)                                                                              \
    do {                                                                                           \
        CUresult status = (call);                                                                  \
        REQUIRE(status != CUDA_SUCCESS);                                                           \
        printf("%d from %s\n", status, #call);                                                     \
    } while (0)

int main(void) {
    CUdeviceptr block;
    CUgraphExec exec;
    CUgraph graph;
    void *function;
    REFUSED(cuCtxSynchronize());
    REFUSED(cuInit(77));
    CHECK(cuInit(0));
    REFUSED(cuMemAllocAsync(&block, BYTES, NULL));
    start();

    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING), gone = new_stream(CU_STREAM_DEFAULT);
    spin(gone);
    CHECK(cuStreamDestroy_v2(gone));
    REFUSED(cuStreamSynchronize(gone));
    REFUSED(cuStreamDestroy_v2(gone));
    REFUSED(cuGetProcAddress("cuNoSuchFunction", &function, 12000, 0));
    REFUSED(cuGetProcAddress_v2("cuGraphLaunch", &function, 99000, 0, NULL));
    REFUSED(cuMemAllocAsync(NULL, BYTES, stream));
    REFUSED(cuMemAllocAsync(&block, (size_t)1 << 60, stream));
    REFUSED(cuMemFreeAsync(source + 8, stream));
    REFUSED(cuMemcpyDtoDAsync_v2(8, source, BYTES, stream));
    REFUSED(cuEventRecord(NULL, stream));
    REFUSED(cuStreamWaitEvent(stream, NULL, 0));
    REFUSED(cuLaunchHostFunc(stream, NULL, NULL));
    REFUSED(cuLaunchKernel(NULL, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL));
    REFUSED(cuLaunchKernel(gw_copy, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL));
    REFUSED(cuLaunchKernel(gw_spin, 0, 1, 1, 1, 1, 1, 0, stream, (void *[]){&block}, NULL));
    REFUSED(cuLaunchKernelEx(NULL, gw_copy, NULL, NULL));
    REFUSED(cuGraphInstantiateWithFlags(&exec, NULL, 0));
    REFUSED(cuGraphInstantiateWithFlags(NULL, new_graph(), 0));
    REFUSED(cuStreamEndCapture(stream, &graph));
    REFUSED(cuStreamBeginCapture_v2(CU_STREAM_LEGACY, CU_STREAM_CAPTURE_MODE_GLOBAL));

    exec = instantiate(graph_of(&COPY_KERNEL(source, filled(0))));
    REFUSED(cuGraphExecUpdate_v2(exec, new_graph(), &(CUgraphExecUpdateResultInfo){0}));
    REFUSED(cuGraphExecKernelNodeSetParams_v2(exec, NULL, NULL));
    REFUSED(cuGraphLaunch(exec, gone));
    CHECK(cuGraphExecDestroy(exec));
    REFUSED(cuGraphLaunch(exec, stream));

    CHECK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    REFUSED(cuStreamSynchronize(stream));
    REFUSED(cuStreamEndCapture(stream, &graph));

    tell(ends_right(begin_race()));
    return 0;
}

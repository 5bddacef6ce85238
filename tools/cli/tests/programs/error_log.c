// Makes no failing call but its last, and prints how many lines the driver's error log got before
// that one, and with it.
#include "nodes.h"

static int lines;

static void count_line(void *unused, int level, char *text, size_t bytes) { lines++; }

int main(void) {
    void *listener, *library;
    start();
    CHECK(cuLogsRegisterCallback(count_line, NULL, &listener));
    CUDA_KERNEL_NODE_PARAMS copy = COPY_KERNEL(source, filled(0));
    CHECK(cuLibraryLoadData(&library, PTX, NULL, NULL, 0, NULL, NULL, 0));
    CHECK(cuLibraryGetKernel(&copy.func, library, "gw_copy"));
    launch(&copy, NULL);

    // Both kinds of repair.
    CUdeviceptr block, raced = begin_race();
    CUgraph graph = new_graph();
    CUgraphNode allocation = add_allocation(graph, NULL, &block);
    add_free(graph, allocation, block);
    add_copy(graph, NULL, source, block);
    CHECK(cuGraphLaunch(instantiate(graph), NULL));
    ends_right(raced);
    printf("%d\n", lines);
    REQUIRE(cuMemFree_v2(1) != CUDA_SUCCESS);
    printf("%d\n", lines);
    return 0;
}

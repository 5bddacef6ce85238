// Rebuilds a graph with another secret each time, and launches the same work eagerly.
//
//     secret scalar|struct|pointer|memset
#include "common.h"

enum { SECRET = 0x5ec2e700, ROUNDS = 12 };

static CUstream stream;
static CUdeviceptr table;
static const char *where;

static unsigned secret_in(const char *place, unsigned round) {
    return strcmp(where, place) ? 0 : round;
}

static void submit(unsigned round) {
    // The scalar looks like an address, and the pointer's offset is a secret too.
    uint64_t scalar = 0x11ULL << 32 | (SECRET + secret_in("scalar", round));
    uint64_t all[] = {SECRET + secret_in("struct", round), scalar, table};
    CUDA_KERNEL_NODE_PARAMS lookup = COPY_KERNEL(table + 4 * secret_in("pointer", round), source);
    *(unsigned *)lookup.kernelParams[2] = 1;
    CHECK(cuLaunchKernel(gw_copy, 1, 1, 1, 1, 1, 1, 0, stream,
                         (void *[]){&scalar, &table, &(unsigned){0}}, NULL));
    CHECK(cuLaunchKernel(takes_struct, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){all}, NULL));
    launch(&lookup, stream);
    CHECK(cuMemsetD32Async(source, SECRET + secret_in("memset", round), WORDS, stream));
}

int main(int argc, char **argv) {
    REQUIRE(argc == 2);
    where = argv[1];
    start();
    stream = new_stream(CU_STREAM_NON_BLOCKING), table = filled(0);
    printf("%llu\n", (unsigned long long)table);
    for (unsigned round = 0; round < ROUNDS; round++) {
        CUgraph graph;
        CHECK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        submit(round);
        CHECK(cuStreamEndCapture(stream, &graph));
        CHECK(cuGraphLaunch(instantiate(graph), stream));
        CHECK(cuStreamSynchronize(stream));
        submit(round);
        CHECK(cuStreamSynchronize(stream));
    }
}

// The frame of the programs whose every case has a fault and a correct twin.
//
//     PROGRAM CASE faulty|correct
#pragma once

#include "common.h"

static bool faulty;
static CUstream a, b;
// Plain memory that starts as zeros.
static CUdeviceptr result;

typedef struct {
    const char *name;
    void (*run)(void);
} Case;

#define CASE(name) {#name, name}

#define MAIN(...)                                                                                  \
    int main(int argc, char **argv) {                                                              \
        const Case cases[] = {__VA_ARGS__};                                                        \
        size_t i = 0;                                                                              \
        REQUIRE(argc == 3);                                                                        \
        while (strcmp(cases[i].name, argv[1])) REQUIRE(++i < sizeof cases / sizeof *cases);        \
        faulty = !strcmp(argv[2], "faulty");                                                       \
        set_up();                                                                                  \
        cases[i].run();                                                                            \
        return 0;                                                                                  \
    }

static inline void set_up(void) {
    start();
    a = new_stream(CU_STREAM_NON_BLOCKING);
    b = new_stream(CU_STREAM_NON_BLOCKING);
    result = filled(0);
}

// The event that the faulty twin leaves out.
static inline void order_unless_faulty(CUstream from, CUstream to) {
    if (faulty) return;
    CUevent event = new_event();
    CHECK(cuEventRecord(event, from));
    CHECK(cuStreamWaitEvent(to, event, 0));
}

static inline void run_to_end(CUgraphExec exec) {
    CHECK(cuGraphLaunch(exec, a));
    CHECK(cuStreamSynchronize(a));
}

// A library that times launches as any program makes them, under whatever tool has been put round it.

#include "bench.h"

enum { BATCHES = 21 };

static Handle exec;

void start(void) {
    open_driver();
    hooked = find_route(dlsym);
    load_kernels();
    for (int i = 0; i < POINTERS; ++i) values[i] = plain_buffer();
    exec = capture_chain(1, values, POINTERS);
}

// The median nanoseconds of a kernel launch, or of a replay.
double time_plainly(int replays) {
    const struct comparison launches = {.batch = 32, .subject = replays ? exec : NULL};
    double ns[BATCHES];
    for (int i = 0; i < BATCHES; ++i) ns[i] = time_launches(&launches, 1);
    return quartile(ns, BATCHES, 2);
}

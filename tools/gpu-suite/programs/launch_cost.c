// The host time that the shim adds to a launch: first in a process with no stream-ordered memory,
// then for launches that use some.

#include "bench.h"

enum { KERNEL_BATCH = 64, EVENT_DISABLE_TIMING = 2 };

// Bare launches, each followed by a bare event record or not. A repair needs an event directly
// after a use, so this is the driver's share of what following a use costs.
static double time_recorded_launches(const struct comparison *comparison, int changed) {
    const int64_t start = now_ns();
    for (int i = 0; i < comparison->batch; ++i) {
        launch_kernel(&bare);
        if (changed) check(bare.record(comparison->subject, stream), "cuEventRecord");
    }
    const int64_t end = now_ns();
    synchronize();
    return (double)(end - start) / comparison->batch;
}

static void compare_launches(const char *memory, uint64_t (*allocate)(void)) {
    char name[64];
    uint64_t buffers[POINTERS];
    for (int i = 0; i < POINTERS; ++i) values[i] = buffers[i] = allocate();
    synchronize();

    snprintf(name, sizeof name, "kernel, %s", memory);
    compare((struct comparison){name, "kernel_launches", time_launches, KERNEL_BATCH, NULL});

    const struct { int nodes, batch; } graphs[] = {{1, 32}, {300, 8}};
    for (size_t i = 0; i < sizeof graphs / sizeof *graphs; ++i) {
        snprintf(name, sizeof name, "graph-%d, %s", graphs[i].nodes, memory);
        Handle exec = capture_chain(graphs[i].nodes, buffers, POINTERS);
        compare((struct comparison){name, "graph_launches", time_launches, graphs[i].batch, exec});
    }
}

int main(void) {
    set_up();
    compare_launches("plain memory", plain_buffer);
    compare_launches("stream-ordered memory", stream_ordered_buffer);

    Handle event;
    CALL(cuEventCreate, (Handle *, unsigned), &event, EVENT_DISABLE_TIMING);
    compare((struct comparison){"bare event record after a bare kernel", "", time_recorded_launches,
                                KERNEL_BATCH, event});
    return 0;
}

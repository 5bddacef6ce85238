// The host time that the shim adds to a replay, as the graph grows and as the number of live
// stream-ordered allocations does.

#include "bench.h"

enum { BATCH = 4, MOST_ALLOCATIONS = 100000, NODES_FOR_ALLOCATIONS = 1000 };

static uint64_t buffers[MOST_ALLOCATIONS];
static int live;

// One launch goes ahead untimed. It finds the processor's caches cold, the colder the longer the
// last wait was, which would pass for a cost of the graph's size.
static double time_warm_replays(const struct comparison *comparison, int changed) {
    check((changed ? &hooked : &bare)->launch_graph(comparison->subject, stream), "cuGraphLaunch");
    return time_launches(comparison, changed);
}

static void compare_replays(int nodes, int allocations) {
    while (live < allocations) buffers[live++] = stream_ordered_buffer();
    synchronize();

    char name[64];
    const int named = live < nodes * POINTERS ? live : nodes * POINTERS;
    snprintf(name, sizeof name, "%d nodes naming %d of %d allocations", nodes, named, live);
    Handle exec = capture_chain(nodes, buffers, live);
    compare((struct comparison){name, "graph_launches", time_warm_replays, BATCH, exec});
    check(hooked.destroy_exec(exec), "cuGraphExecDestroy");
}

int main(void) {
    set_up();
    for (int nodes = 10; nodes <= 10000; nodes *= 10) compare_replays(nodes, 10);
    // The row of 1,000 nodes above is also the first of this series.
    compare_replays(NODES_FOR_ALLOCATIONS, 1000);
    compare_replays(NODES_FOR_ALLOCATIONS, MOST_ALLOCATIONS);
    return 0;
}

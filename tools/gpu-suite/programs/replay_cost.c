// The host time that the shim adds to a replay, as the graph grows and as the number of live
// stream-ordered allocations does.
//
// With the arguments NODES ALLOCATIONS REPLAYS it times nothing, and makes those replays inside
// `counted_replays` for an instruction counter.

#include "bench.h"

enum { BATCH = 4, MOST_ALLOCATIONS = 100000, SERIES = 4 };

static uint64_t buffers[MOST_ALLOCATIONS];
static int live;

static void allocate_up_to(int allocations) {
    while (live < allocations) buffers[live++] = stream_ordered_buffer();
    synchronize();
}

// One launch goes ahead untimed. It finds the processor's caches cold, the colder the longer the
// last wait was, which would pass for a cost of the graph's size.
static double time_warm_replays(const struct comparison *comparison, int changed) {
    check((changed ? &hooked : &bare)->launch_graph(comparison->subject, stream), "cuGraphLaunch");
    return time_launches(comparison, changed);
}

static void compare_replays(const int nodes[SERIES], const int named[SERIES]) {
    char names[SERIES][64];
    struct comparison series[SERIES];
    for (int i = 0; i < SERIES; ++i) {
        snprintf(names[i], sizeof names[i], "%d nodes naming %d of %d allocations", nodes[i],
                 named[i], live);
        series[i] = (struct comparison){names[i], "graph_launches", time_warm_replays, BATCH,
                                        capture_chain(nodes[i], buffers, named[i])};
    }
    compare_together(series, SERIES);
    for (int i = 0; i < SERIES; ++i) {
        check(hooked.destroy_exec(series[i].subject), "cuGraphExecDestroy");
    }
}

__attribute__((noipa)) void counted_replays(Handle exec, int replays) {
    for (int i = 0; i < replays; ++i) check(hooked.launch_graph(exec, stream), "cuGraphLaunch");
}

static void count_replays(int nodes, int allocations, int replays) {
    require(nodes > 0 && allocations > 0 && allocations <= MOST_ALLOCATIONS, "sizes out of range");
    allocate_up_to(allocations);
    Handle exec = capture_chain(nodes, buffers, live);
    // The same number go first, so that the shim has its events and buffers.
    for (int i = 0; i < replays; ++i) check(hooked.launch_graph(exec, stream), "cuGraphLaunch");
    synchronize();
    counted_replays(exec, replays);
    synchronize();
}

int main(int count, char **words) {
    set_up();
    if (count == 4) {
        count_replays(atoi(words[1]), atoi(words[2]), atoi(words[3]));
        return 0;
    }
    allocate_up_to(10);
    compare_replays((int[]){10, 100, 1000, 10000}, (int[]){10, 10, 10, 10});
    allocate_up_to(MOST_ALLOCATIONS);
    compare_replays((int[]){10, 1000, 1000, 1000}, (int[]){10, 10, 1000, 4000});
    return 0;
}

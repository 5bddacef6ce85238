#include "disturbances.h"

#include <unistd.h>

#include "interludes.h"
#include "random.h"

// Longer than a queued launch may wait.
enum { PAUSE_MICROSECONDS = 1500 };

void break_pattern(Run *run) {
    Step stranger = plain_step();
    switch (below(7)) {
    case 0: launch_step(run, &stranger, FLAWLESS); break;
    case 1: launch_step(run, &stranger, FLAWLESS), run->next++; break;
    case 2: run->next++; break;
    case 3: run->next = below(run->next + 1); break;
    case 4: run->next = run->pattern->length; break;
    case 5: run->pattern = &PICK(patterns); break;
    default: usleep(PAUSE_MICROSECONDS);
    }
}

// The flawed launch is the one that the pattern expects, in all else.
void launch_badly(Run *run) {
    launch_step(run, &run->pattern->steps[run->next], between(FLAWLESS + 1, FLAWS - 1));
    run->next += below(2);
}

// Some are misaligned, or reach far past their allocation.
void transfer_on_device(Run *run) {
    Handle stream = world.streams[run->stream];
    for (unsigned left = between(1, 4); left > 0; left--) {
        Address to = cell(run->memory, between(1, CELLS - 1)), from = cell(run->memory, 0);
        switch (below(8)) {
        case 0: note_call("cuMemsetD32Async", driver.cuMemsetD32Async(to + 1, 0, 1, stream), false); break;
        case 1: note_call("cuMemcpyDtoDAsync", driver.cuMemcpyDtoDAsync(to, from, 1 << 30, stream), false); break;
        case 2 ... 4: CALL(cuMemsetD32Async, to, draw(), between(1, 2), stream); break;
        default: CALL(cuMemcpyDtoDAsync, to, from, between(1, 8), stream);
        }
        run_to(run, run->next + below(12));
    }
}

void change_shared_limit(Run *run) {
    set_shared_limit(run->hungry, DEFAULT_SHARED_LIMIT + below(4) * 4096);
}

static Lane another_lane(Lane lane) { return (lane + between(1, LANES - 1)) % LANES; }

static void move_to(Run *run, Lane lane) {
    bool implicit = (run->stream == LEGACY || lane == LEGACY) && is_blocking(run->stream) &&
                    is_blocking(lane);
    if (!implicit) {
        record_event(run);
        CALL(cuStreamWaitEvent, world.streams[lane], world.events[run->memory], 0);
    }
    run->stream = lane;
}

void borrow_stream(Run *run) {
    Lane home = run->stream;
    move_to(run, home != LEGACY && one_in(2) ? LEGACY : another_lane(home));
    run_to(run, between(run->next + 1, run->pattern->length));
    move_to(run, home);
    // A stream takes on the legacy stream's order only once it is given work.
    Step step = plain_step();
    launch_step(run, &step, FLAWLESS);
}

void interleave_streams(Run *run) {
    Run other = *run;
    other.stream = other.memory = another_lane(run->memory);
    other.next = 0;
    unsigned stride = 1u << below(6);
    while (other.next < other.pattern->length) {
        run_to(&other, other.next + stride);
        run_to(run, run->next + stride);
    }
}

void continue_run(void *data) {
    Run *run = data;
    run_to(run, between(run->next + 1, run->pattern->length));
}

void hand_over(Run *run) { on_helper(below(HELPERS), continue_run, run); }

static void interrupt(void *run) { interlude(run); }

void interrupt_from_helper(Run *run) { on_helper(below(HELPERS), interrupt, run); }

// A destroyed stream's work still runs, but only the context can wait for it.
void replace_stream(Run *run) {
    CALL(cuStreamDestroy, world.streams[run->stream]);
    create_stream(run->stream);
    CALL(cuCtxSynchronize);
}

static void run_with_scratch(Run *run) {
    CALL(cuMemsetD32Async, run->scratch, draw(), 2, world.streams[run->stream]);
    if (one_in(2)) run->next = 0;
    run_to_end(run);
}

void use_ordered_memory(Run *run) {
    MUST(cuMemAllocAsync, &run->scratch, sizeof(uint64_t), world.streams[run->stream]);
    run_with_scratch(run);
    CALL(cuMemFreeAsync, run->scratch, world.streams[run->stream]);
    run->scratch = 0;
}

void use_plain_memory(Run *run) {
    MUST(cuMemAlloc, &run->scratch, sizeof(uint64_t));
    run_with_scratch(run);
    CALL(cuStreamSynchronize, world.streams[run->stream]);
    CALL(cuMemFree, run->scratch);
    run->scratch = 0;
}

void reload_code(Run *run) {
    CALL(cuCtxSynchronize);
    unload_code(code);
    // A real driver may crash on a function that has gone.
    if (is_simulated()) {
        Run stale = *run;
        stale.next = 0;
        run_to(&stale, MIN_STEPS);
    }
    load_code(code);
}

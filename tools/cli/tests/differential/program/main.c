// Runs a correct, deterministic CUDA program for each seed, and prints all that it could observe.
//
// The exit status is 1 after a timeout or a return code that CUDA's rules do not allow, and 2 if
// the program could not go on. With ONE_CORE set it keeps to one.

#define _GNU_SOURCE
#include <err.h>
#include <inttypes.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "episodes.h"
#include "pattern.h"
#include "random.h"
#include "world.h"

enum { MIN_EPISODES = 3, HANG_SECONDS = 60 };

static void report_hang(int signal) {
    char message[sizeof whereabouts + 8];
    char *end = stpcpy(stpcpy(message, whereabouts), ": hung\n");
    _exit(write(STDERR_FILENO, message, end - message) < 0 ? 2 : 1);
}

static void run_program(uint64_t seed) {
    alarm(HANG_SECONDS);
    random_state = mix(seed, 0);
    code = one_in(3) ? &library : &module;
    world.streams[LEGACY] = one_in(2) ? NULL : STREAM_LEGACY;
    make_patterns();
    fill_memory();
    begin_trace(seed);
    for (unsigned left = between(MIN_EPISODES, MAX_EPISODES); left > 0; left--) play_episode();

    bool timed_out;
    uint64_t memory = digest_memory(&timed_out);
    print_trace();
    printf("seed %" PRIu64 " end: memory %016" PRIx64 "\n", seed, memory);
    fflush(stdout);
    if (timed_out) errx(1, "seed %" PRIu64 ": a spinning kernel timed out", seed);
}

static uint64_t number(const char *text) {
    char *end;
    uint64_t value = strtoull(text, &end, 10);
    if (*text < '0' || *text > '9' || *end) errx(2, "%s is not a number", text);
    return value;
}

int main(int argc, char **argv) {
    if (argc != 5) errx(2, "usage: differential PTX FIRST_SEED PROGRAMS SEEDS_PER_RESET");
    uint64_t first = number(argv[2]), count = number(argv[3]), reset_period = number(argv[4]);
    // Streams that share a hardware queue wait for each other, and by default there are only 8.
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "16", false);
    cpu_set_t own = {0};
    CPU_SET(sched_getcpu(), &own);
    if (getenv("ONE_CORE") && sched_setaffinity(0, sizeof own, &own)) err(2, "sched_setaffinity");
    signal(SIGALRM, report_hang);
    read_ptx(argv[1]);
    load_driver();
    start_helpers();
    open_world();
    for (uint64_t seed = first; seed - first < count; seed++) {
        run_program(seed);
        // The same program again meets whatever was kept for it from the old context.
        if (reset_period && seed % reset_period == reset_period / 2) {
            reset_world();
            run_program(seed);
        }
    }
    printf("launches %" PRIu64 "\n", accepted_launches);
    return surprises > 0;
}

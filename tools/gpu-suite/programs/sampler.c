// A preload that samples the main thread's stack, for machines where `perf` does not work.
//
// Each SIGPROF from another process turns it on or off. Samples go to $GRAPHWARDEN_SAMPLES/PID, each
// as FRAMES return addresses, innermost first and padded with zeros.

#define _GNU_SOURCE
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

// The innermost two frames are the handler's own. A prime period does not fall in with a loop's.
enum { FRAMES = 48, OWN_FRAMES = 2, PERIOD_NS = 251003 };

static char path[4096];
static int file = -1;
static timer_t timer;

static void toggle(void) {
    static int is_on;
    if (file < 0) file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    const struct timespec period = {0, (is_on = !is_on) * PERIOD_NS};
    timer_settime(timer, 0, &(struct itimerspec){period, period}, NULL);
}

static void handle(int signal, siginfo_t *info, void *context) {
    const int saved = errno;
    if (info->si_code == SI_TIMER) {
        void *frames[OWN_FRAMES + FRAMES] = {0};
        backtrace(frames, OWN_FRAMES + FRAMES);
        if (write(file, frames + OWN_FRAMES, FRAMES * sizeof *frames) < 0) toggle();
    } else {
        toggle();
    }
    errno = saved;
}

__attribute__((constructor)) static void set_up(void) {
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGPROF};
    event._sigev_un._tid = getpid();
    snprintf(path, sizeof path, "%s/%d", getenv("GRAPHWARDEN_SAMPLES"), getpid());
    // The first walk loads the unwinder, which a handler must not do.
    backtrace(&(void *){NULL}, 1);
    timer_create(CLOCK_MONOTONIC, &event, &timer);
    sigaction(SIGPROF, &(struct sigaction){.sa_sigaction = handle, .sa_flags = SA_SIGINFO | SA_RESTART}, NULL);
}

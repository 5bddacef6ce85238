// Prints the number of each signal that it gets, with any value, and ends at SIGRTMAX.
//
//     signals [--own-group]
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    sigset_t all;
    siginfo_t got;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    if (argc > 1) setpgid(0, 0);
    setlinebuf(stdout);
    puts("ready");
    while (sigwaitinfo(&all, &got) != SIGRTMAX)
        printf(got.si_code == SI_QUEUE ? "<%d=%d>\n" : "<%d>\n", got.si_signo, got.si_value.sival_int);
    return 0;
}

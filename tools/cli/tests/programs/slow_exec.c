// A library for `launcher` that comes after the shim, and holds up each `exec` as a busy machine may.
// `run` has time to see the process as it was, and is then stopped. $RUN_PID names it.
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static char *variables[2];
static pid_t run;

__attribute__((constructor)) static void read_settings(void) {
    run = atoi(getenv("RUN_PID"));
    variables[0] = getenv("LD_LIBRARY_PATH") - sizeof "LD_LIBRARY_PATH";
}

// `launcher` gives no arguments and no other variable.
static int start(const char *program) {
    usleep(300000);
    kill(run, SIGSTOP);
    return syscall(SYS_execve, program, (const char *[]){program, NULL}, variables);
}

int execl(const char *program, const char *first, ...) { return start(program); }
int execle(const char *program, const char *first, ...) { return start(program); }
int execlp(const char *program, const char *first, ...) { return start(program); }
int execv(const char *program, char *const line[]) { return start(program); }
int execve(const char *program, char *const line[], char *const given[]) { return start(program); }
int execvp(const char *program, char *const line[]) { return start(program); }

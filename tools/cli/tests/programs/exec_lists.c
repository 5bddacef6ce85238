// Starts `sh` by `execl`, `execlp` and `execle`, with lists that end before, at and after the last
// argument register of each architecture. Each call fails once before it succeeds.
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define START(call)                                                                                \
    do {                                                                                           \
        pid_t child = vfork();                                                                     \
        if (child == 0) _exit(call);                                                               \
        waitpid(child, NULL, 0);                                                                   \
    } while (0)

#define FAIL(call)                                                                                 \
    do {                                                                                           \
        errno = 0;                                                                                 \
        if (call != -1 || errno != ENOENT) exit(1);                                                \
    } while (0)

#define LINE(...) "sh", "-c", "echo $WHOSE $# $*", ##__VA_ARGS__, NULL

#define EACH_WAY(...)                                                                              \
    FAIL(execl("/nowhere", LINE(__VA_ARGS__)));                                                    \
    START(execl("/bin/sh", LINE(__VA_ARGS__)));                                                    \
    FAIL(execlp("nowhere", LINE(__VA_ARGS__)));                                                    \
    START(execlp("sh", LINE(__VA_ARGS__)));                                                        \
    FAIL(execle("/nowhere", LINE(__VA_ARGS__), given));                                            \
    START(execle("/bin/sh", LINE(__VA_ARGS__), given))

int main(void) {
    char *given[] = {"WHOSE=given", NULL};
    setenv("WHOSE", "own", 1);
    EACH_WAY();
    EACH_WAY("0");
    EACH_WAY("0", "a");
    EACH_WAY("0", "a", "b");
    EACH_WAY("0", "a", "b", "c");
    EACH_WAY("0", "a", "b", "c", "d", "e", "f", "g", "h");
    // The file may be executed and is no program, so `run` is told of it before the call fails.
    int lowest = dup(0);
    close(lowest);
    return execle("/", "/", NULL, given) != -1 || errno != EACCES || dup(0) != lowest;
}

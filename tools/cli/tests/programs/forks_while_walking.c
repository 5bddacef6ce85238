// Forks while another thread is inside one of the shim's calls of dl_iterate_phdr, which this program
// stands in for. It prints whether it held up a walk, and whether the fork overtook that walk.
#include <dlfcn.h>
#include <link.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common.h"

static _Thread_local bool is_watched;
static _Atomic bool is_forking, has_forked;
static sem_t may_fork;
static int walks, overtaken;

int dl_iterate_phdr(int (*visit)(struct dl_phdr_info *, size_t, void *), void *data) {
    static __typeof__(dl_iterate_phdr) *real;
    if (!real) real = dlsym(RTLD_NEXT, "dl_iterate_phdr");
    if (is_watched) {
        // One walk is enough, and the next must not meet the same fork.
        is_watched = false;
        sem_post(&may_fork);
        while (!is_forking) usleep(100);
        usleep(50000);
        walks++, overtaken += has_forked;
    }
    return real(visit, data);
}

static void *fork_once(void *unused) {
    while (sem_wait(&may_fork) != 0) {}
    is_forking = true;
    pid_t child = fork();
    if (child == 0) _exit(0);
    has_forked = true;
    REQUIRE(waitpid(child, NULL, 0) == child);
    return NULL;
}

int main(void) {
    pthread_t thread;
    start();
    REQUIRE(!sem_init(&may_fork, 0, 0) && !pthread_create(&thread, NULL, fork_once, NULL));
    is_watched = true;
    ends_right(begin_race());
    printf("%d held up, %d overtaken\n", walks, overtaken);
    return walks && pthread_join(thread, NULL);
}

// A case for each way in which a process or its threads begin and end. Every race prints whether
// its data was right.
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common.h"

enum { THREADS = 8 };

static void race(void) { tell(ends_right(begin_race())); }

static void one_race(void) {
    start();
    race();
}

static void await_child(pid_t child) {
    int status;
    REQUIRE(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

static void fork_before_init(void) {
    pid_t child = fork();
    if (child) await_child(child);
    one_race();
}

// The child inherits launches that are yet to be reported, and runs the exit handlers.
static void fork_after_init(void) {
    one_race();
    spin(NULL);
    pid_t child = fork();
    if (child == 0) {
        REQUIRE(cuCtxSynchronize() == CUDA_ERROR_NOT_INITIALIZED);
        exit(0);
    }
    await_child(child);
    race();
}

// The program's files get the numbers that the shim's descriptors had.
static void close_unknown_descriptors(void) {
    enum { FIRST = 3, END = 600 };
    start();
    for (int fd = FIRST; fd < END; fd++) close(fd);
    for (int fd = FIRST; fd < END; fd++) REQUIRE(open("/dev/null", O_WRONLY) == fd);
    pid_t child = fork();
    for (int fd = FIRST; fd < END; fd++) REQUIRE(write(fd, "x", 1) == 1);
    if (child == 0) exit(0);
    await_child(child);
    // Long enough for a collector that took the closed connection for an exit to stop reading.
    sleep(1);
    race();
}

static char *AGAIN[] = {"./processes", "one_race", NULL};

static void spawn(void) {
    pid_t child;
    one_race();
    REQUIRE(posix_spawn(&child, AGAIN[0], NULL, NULL, AGAIN, environ) == 0);
    await_child(child);
    race();
}

static void exec(void) {
    one_race();
    REQUIRE(execv(AGAIN[0], AGAIN) == 0);
}

static void exit_at_once(void) {
    one_race();
    _exit(0);
}

static void exit_with_work_pending(void) {
    one_race();
    for (int i = 0; i < 3; i++) spin(NULL);
}

static void in_exit_handler(void) {
    atexit(race);
    start();
}

static void context_reset(void) {
    one_race();
    CHECK(cuDevicePrimaryCtxReset_v2(0));
    one_race();
}

static void context_destroy(void) {
    CUmodule module;
    one_race();
    for (int i = 0; i < 2; i++) {
        CUcontext own;
        CHECK(cuCtxCreate_v2(&own, 0, 0));
        CHECK(cuModuleLoadData(&module, PTX));
        CHECK(cuModuleGetFunction(&gw_spin, module, "gw_spin"));
        spin(NULL), spin(NULL);
        CHECK(cuCtxDestroy_v2(own));
    }
    one_race();
}

static void dlerror_and_errno(void) {
    start();
    REQUIRE(!dlopen("libnothing.so", RTLD_NOW));
    errno = EDOM;
    const bool right = ends_right(begin_race());
    // A driver by itself may change it, whenever one of its locks is contended.
    REQUIRE(errno == EDOM || !getenv("LD_PRELOAD"));
    CHECK(cuCtxCreate_v2(&context, 0, 0));
    const char *error = dlerror();
    REQUIRE(error && strstr(error, "libnothing.so"));
    tell(right);
}

static void *race_in_thread(void *block) {
    CHECK(cuCtxSetCurrent(context));
    *(CUdeviceptr *)block = begin_race();
    return NULL;
}

static void threads(void) {
    pthread_t threads[THREADS];
    CUdeviceptr blocks[THREADS];
    start();
    for (int i = 0; i < THREADS; i++)
        REQUIRE(pthread_create(&threads[i], NULL, race_in_thread, &blocks[i]) == 0);
    for (int i = 0; i < THREADS; i++) REQUIRE(pthread_join(threads[i], NULL) == 0);
    for (int i = 0; i < THREADS; i++) tell(ends_right(blocks[i]));
}

static void *race_twice(void *unused) {
    CHECK(cuCtxSetCurrent(context));
    race(), race();
    return NULL;
}

static void small_stack(void) {
    pthread_t thread;
    pthread_attr_t attributes;
    start();
    pthread_attr_init(&attributes);
    const long least = sysconf(_SC_THREAD_STACK_MIN);
    REQUIRE(pthread_attr_setstacksize(&attributes, least > 32768 ? least : 32768) == 0);
    REQUIRE(pthread_create(&thread, &attributes, race_twice, NULL) == 0);
    REQUIRE(pthread_join(thread, NULL) == 0);
}

static void *init_when_cancelled(void *status) {
    pthread_cancel(pthread_self());
    *(CUresult *)status = cuInit(0);
    return NULL;
}

static void pending_cancel(void) {
    pthread_t thread;
    CUresult status = -1;
    REQUIRE(pthread_create(&thread, NULL, init_when_cancelled, &status) == 0);
    REQUIRE(pthread_join(thread, NULL) == 0 && status == CUDA_SUCCESS);
    one_race();
}

static void race_at_thread_end(void *unused) {
    CHECK(cuCtxSetCurrent(context));
    race();
}

static void *set_destructor(void *unused) {
    pthread_key_t key;
    race_at_thread_end(NULL);
    REQUIRE(pthread_key_create(&key, race_at_thread_end) == 0);
    REQUIRE(pthread_setspecific(key, &key) == 0);
    return NULL;
}

static void in_thread_destructor(void) {
    pthread_t thread;
    start();
    REQUIRE(pthread_create(&thread, NULL, set_destructor, NULL) == 0);
    REQUIRE(pthread_join(thread, NULL) == 0);
}

#define CASE(name) {#name, name}

static const struct {
    const char *name;
    void (*run)(void);
} CASES[] = {
    CASE(one_race),
    CASE(fork_before_init),
    CASE(fork_after_init),
    CASE(close_unknown_descriptors),
    CASE(spawn),
    CASE(exec),
    CASE(exit_at_once),
    CASE(exit_with_work_pending),
    CASE(in_exit_handler),
    CASE(context_reset),
    CASE(context_destroy),
    CASE(dlerror_and_errno),
    CASE(small_stack),
    CASE(pending_cancel),
    CASE(threads),
    CASE(in_thread_destructor),
};

int main(int argc, char **argv) {
    REQUIRE(argc == 2);
    size_t i = 0;
    while (strcmp(CASES[i].name, argv[1])) REQUIRE(++i < sizeof CASES / sizeof *CASES);
    CASES[i].run();
    return 0;
}

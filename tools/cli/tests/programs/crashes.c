// Ways for a process to end. The case runs in a child, and the parent prints how that ended.
//
//     crashes CASE [--alone]      with --alone there is no child
#include <setjmp.h>
#include <signal.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "threads.h"

static int *volatile nowhere = (int *)16;

static void say(const char *line) { REQUIRE(write(1, line, strlen(line)) > 0); }

static void dereference(void) { *nowhere = 1; }

static void *never_calls_cuda(void *unused) {
    prctl(PR_SET_NAME, "outsider");
    dereference();
    return NULL;
}

static void in_a_thread_without_cuda(void) {
    pthread_t thread;
    start();
    REQUIRE(pthread_create(&thread, NULL, never_calls_cuda, NULL) == 0);
    pthread_join(thread, NULL);
}

static void in_eight_threads_at_once(void) {
    pthread_t thread;
    start();
    for (int i = 0; i < 8; i++) REQUIRE(pthread_create(&thread, NULL, never_calls_cuda, NULL) == 0);
    pthread_join(thread, NULL);
}

static void call_null(void) {
    start();
    ((void (*)(void))(void *)nowhere)();
}

static void free_wrongly(void) { REQUIRE(cuMemFree_v2(8) == CUDA_ERROR_INVALID_VALUE); }

// Neither an answer of "not ready" nor a refused update is a failure.
static void abort_after_a_failure(void) {
    start();
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CUgraphExec exec = instantiate(graph_of(&COPY_KERNEL(source, source)));
    hold(stream);
    REQUIRE(cuStreamQuery(stream) == CUDA_ERROR_NOT_READY);
    REQUIRE(cuGraphExecUpdate_v2(exec, new_graph(), &(CUgraphExecUpdateResultInfo){0}) != 0);
    free_wrongly();
    REQUIRE(cuGraphLaunch(NULL, stream) != CUDA_SUCCESS);
    abort();
}

static struct sigaction previous;

static void handle(int number, void (*handler)(int), int flags) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = flags};
    REQUIRE(sigaction(number, &action, &previous) == 0 && previous.sa_handler == SIG_DFL);
}

// Room for one signal frame and little else, with a guard below it.
static void use_small_alternate_stack(void) {
    size_t page = 4096, frame = getauxval(AT_MINSIGSTKSZ) ?: page;
    stack_t stack = {.ss_size = frame + 2048};
    char *memory = mmap(NULL, page + stack.ss_size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(mprotect(memory, page, PROT_NONE) == 0);
    stack.ss_sp = memory + page;
    REQUIRE(sigaltstack(&stack, NULL) == 0);
}

// As Python's faulthandler does.
static void pass_on(int number) {
    say("handled\n");
    sigaction(number, &previous, NULL);
    raise(number);
}

static void handler_set_before(void) {
    use_small_alternate_stack();
    handle(SIGSEGV, pass_on, SA_NODEFER | SA_ONSTACK);
    start();
    dereference();
}

static void handler_set_after(void) {
    start();
    handle(SIGSEGV, pass_on, SA_NODEFER);
    dereference();
}

// As Rust's does for a fault outside the stack's guard.
static void step_aside(int number) {
    say("handled\n");
    signal(number, SIG_DFL);
}

static void handler_steps_aside(void) {
    start();
    use_small_alternate_stack();
    handle(SIGSEGV, step_aside, SA_ONSTACK);
    dereference();
}

static void raise_again(int number) {
    say("handled\n");
    raise(number);
}

static void one_shot_handler(void) {
    start();
    handle(SIGSEGV, raise_again, SA_RESETHAND);
    dereference();
}

// As Rust's does for one inside it.
static void give_up(int number) {
    say("handled\n");
    abort();
}

static int recurse(int depth) { return nowhere ? recurse(depth + 1) + 1 : 0; }

static void overflow(void) {
    use_small_alternate_stack();
    handle(SIGSEGV, give_up, SA_ONSTACK);
    start();
    recurse(0);
}

static sigjmp_buf safe_point;

static void recover(int number) { siglongjmp(safe_point, 1); }

// As a JVM does.
static void survive(void) {
    start();
    handle(SIGSEGV, recover, 0);
    for (volatile int i = 0; i < 3; i++)
        if (!sigsetjmp(safe_point, 1)) dereference();
    REQUIRE(signal(SIGSEGV, SIG_DFL) == recover && signal(SIGSEGV, SIG_DFL) == SIG_DFL);
}

static void child_of_a_fork_faults(void) {
    int status;
    start();
    if (fork() == 0) dereference();
    REQUIRE(wait(&status) > 0 && WTERMSIG(status) == SIGSEGV);
}

static CUstream stuck;

static void wait_for_ever(void) { cuStreamSynchronize(stuck); }

static void get_stuck(void) {
    start();
    stuck = new_stream(CU_STREAM_NON_BLOCKING);
    CUstream finished = new_stream(CU_STREAM_NON_BLOCKING);
    CUgraph graph = graph_of(&COPY_KERNEL(source, source));
    CHECK(cuGraphLaunch(instantiate(graph), finished));
    CHECK(cuStreamSynchronize(finished));
    hold(stuck);
    CHECK(cuGraphLaunch(instantiate(graph), stuck));
    CHECK(cuStreamBeginCapture_v2(finished, CU_STREAM_CAPTURE_MODE_RELAXED));
    await_done_or_held(spawn("wait\033er", wait_for_ever));
}

static void hang(void) {
    get_stuck();
    say("hung\n");
    getchar();
    _exit(0);
}

// A child that shares this process's memory must not be taken for it, nor a failed `exec` for its end.
static void killed(void) {
    get_stuck();
    if (vfork() == 0) _exit(execlp("true", "true", NULL));
    execl("/nowhere", "nowhere", NULL);
    raise(SIGKILL);
}

static void stopped_while_stuck(void) {
    get_stuck();
    raise(SIGTERM);
}

#define ENDING(name, how)                                                                          \
    static void name(void) {                                                                       \
        start();                                                                                   \
        how;                                                                                       \
    }

ENDING(stopped, raise(SIGTERM))
ENDING(by_exit, exit(3))
ENDING(by_exit_at_once, _exit(3))
ENDING(by_quick_exit, quick_exit(3))
ENDING(by_exec,
       execlp("sh", "sh", "-c", "echo $0 $1 $2 $3 $4; kill -9 $$", "a", "b", "c", "d", "e", NULL))

static void *cancel_itself_and_fault(void *nowhere) {
    pthread_cancel(pthread_self());
    *(volatile int *)nowhere = 1;
    return NULL;
}

static void while_being_cancelled(void) {
    pthread_t thread;
    start();
    REQUIRE(!pthread_create(&thread, NULL, cancel_itself_and_fault, NULL));
    pthread_join(thread, NULL);
}

static void by_another_signal_call(void) {
    start();
    REQUIRE(sysv_signal(SIGBUS, SIG_IGN) == SIG_DFL && ssignal(SIGILL, SIG_IGN) == SIG_DFL);
}

CUresult suggest_block_size(int *grid, int *block, CUfunction, size_t (*shared_for)(int), size_t,
                            int limit) __asm__("cuOccupancyMaxPotentialBlockSize");
// From stripped_driver.c.
CUresult cuJumpsOn(atomic_int *entered);

static atomic_int arrived;

static size_t stay_inside(int block) {
    for (arrived++;;) pause();
    return 0;
}

static void *configure(void *unused) {
    int grid, block;
    prctl(PR_SET_NAME, "configurer");
    suggest_block_size(&grid, &block, gw_copy, stay_inside, 0, 0);
    return NULL;
}

static void *jump_into_driver(void *unused) {
    cuJumpsOn(&arrived);
    return NULL;
}

static void *read_the_clock(void *unused) {
    for (arrived++;;) clock_gettime(CLOCK_MONOTONIC, &(struct timespec){0});
    return NULL;
}

// It takes no signal, and would end the process if its sleep were cut short.
static void *sleep_in_pool(void *unused) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, NULL);
    arrived++;
    sleep(1000);
    syscall(SYS_exit_group, 5);
    return NULL;
}

static void start_threads(int count, void *(*body)(void *)) {
    pthread_attr_t small;
    pthread_t thread;
    int expected = arrived + count;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 256 << 10);
    while (count--) REQUIRE(pthread_create(&thread, &small, body, NULL) == 0);
    while (arrived < expected) usleep(200);
}

static void among_other_threads(void) {
    get_stuck();
    start_threads(1, configure);
    start_threads(1, jump_into_driver);
    start_threads(1, read_the_clock);
    dereference();
}

static void among_a_thousand(void) {
    start();
    start_threads(1100, sleep_in_pool);
    dereference();
}

static void ask_once(void) { suggest_block_size(&(int){0}, &(int){0}, gw_copy, NULL, 0, 0); }

static void during_a_delay(void) {
    start();
    Other *other = spawn("configurer", ask_once);
    while (!other->id) usleep(200);
    sleep(1);
    dereference();
}

// Of the threads that end up alike, only the second has asked.
static void *ask_and_go_on(void *unused) {
    CHECK(cuCtxSetCurrent(context));
    if (arrived == 1) ask_once();
    CUresult (*set_cache)(CUfunction, int) = NULL;
    CHECK(cuGetProcAddress_v2("cuFuncSetCacheConfig", (void **)&set_cache, 12000, 0, NULL));
    set_cache(NULL, 0);
    return sleep_in_pool(NULL);
}

static void after_an_unfollowed_call(void) {
    start();
    for (int i = 0; i < 3; i++) start_threads(1, ask_and_go_on);
    dereference();
}

static size_t fault_inside(int block) { return dereference(), 0; }

static void inside_an_unfollowed_call(void) {
    start();
    suggest_block_size(&(int){0}, &(int){0}, gw_copy, fault_inside, 0, 0);
}

#define CASE(name) {#name, name}

static const struct {
    const char *name;
    void (*run)(void);
} CASES[] = {
    CASE(in_a_thread_without_cuda), CASE(in_eight_threads_at_once), CASE(call_null),
    CASE(abort_after_a_failure), CASE(handler_set_before), CASE(handler_set_after),
    CASE(handler_steps_aside), CASE(one_shot_handler), CASE(overflow), CASE(survive),
    CASE(while_being_cancelled), CASE(by_another_signal_call),
    CASE(child_of_a_fork_faults), CASE(hang), CASE(killed), CASE(stopped_while_stuck),
    CASE(among_other_threads), CASE(among_a_thousand), CASE(inside_an_unfollowed_call),
    CASE(during_a_delay), CASE(after_an_unfollowed_call),
    CASE(stopped), CASE(by_exit), CASE(by_exit_at_once), CASE(by_quick_exit), CASE(by_exec),
};

int main(int argc, char **argv) {
    size_t i = 0;
    int status;
    REQUIRE(argc >= 2 && setrlimit(RLIMIT_CORE, &(struct rlimit){0}) == 0);
    while (strcmp(CASES[i].name, argv[1])) REQUIRE(++i < sizeof CASES / sizeof *CASES);
    if (argc > 2 || fork() == 0) {
        CASES[i].run();
        return 0;
    }
    REQUIRE(wait(&status) > 0);
    printf("status %#x\n", status);
    return 0;
}

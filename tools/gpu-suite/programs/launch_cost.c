// Measures the host time that the shim adds to a launch. Run it under `graphwarden run`.
//
// One process alternates short batches of bare and hooked calls, so that clock speed and noise
// affect both alike. It prints one JSON line for each kind of launch, in nanoseconds a call.
// It declares the few driver functions it needs, so it builds without a CUDA toolkit.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { PAIRS = 600, WARMUP_PAIRS = 20, ARGUMENTS = 8, POINTERS = 4 };
enum { STREAM_NON_BLOCKING = 1, CAPTURE_THREAD_LOCAL = 1 };

typedef void *Handle;
typedef void *Lookup(void *library, const char *name);
typedef int LaunchKernel(Handle kernel, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                         unsigned shared_bytes, Handle stream, void **arguments, void **extra);
typedef int LaunchGraph(Handle graph, Handle stream);

// One way into the driver: through the shim, or past it.
struct route {
    LaunchKernel *launch_kernel;
    LaunchGraph *launch_graph;
};

static const char PTX[] =
    ".version 8.0\n.target sm_70\n.address_size 64\n"
    ".visible .entry nothing(\n"
    "  .param .u64 a,\n  .param .u64 b,\n  .param .u64 c,\n  .param .u64 d,\n"
    "  .param .u64 e,\n  .param .u64 f,\n  .param .u64 g,\n  .param .u64 h\n"
    ")\n{\n  ret;\n}\n";

static void *driver;
static struct route bare, hooked;
static Handle stream, kernel;
static uint64_t values[ARGUMENTS];
static void *arguments[ARGUMENTS];

static void require(int condition, const char *problem) {
    if (condition) return;
    fprintf(stderr, "launch_cost: %s\n", problem);
    exit(1);
}

static void check(int result, const char *function) {
    if (result == 0) return;
    fprintf(stderr, "launch_cost: %s failed with %d\n", function, result);
    exit(1);
}

static void *find(Lookup *lookup, const char *name) {
    void *function = lookup(driver, name);
    if (!function) fprintf(stderr, "launch_cost: no %s\n", name);
    require(function != NULL, "the driver lacks a function");
    return function;
}

// Everything outside the timed part goes through the shim, so that it knows the objects.
#define CALL(name, parameters, ...) \
    check(((int(*) parameters)find(dlsym, #name))(__VA_ARGS__), #name)

static struct route find_route(Lookup *lookup) {
    return (struct route){(LaunchKernel *)find(lookup, "cuLaunchKernel"),
                          (LaunchGraph *)find(lookup, "cuGraphLaunch")};
}

static void find_routes(void) {
    driver = dlopen("libcuda.so.1", RTLD_NOW);
    require(driver != NULL, "libcuda.so.1 cannot be loaded");
    // The shim's dlsym has no version, so asking for one gives glibc's.
    Lookup *glibc_dlsym = (Lookup *)dlvsym(RTLD_DEFAULT, "dlsym", "GLIBC_2.2.5");
    require(glibc_dlsym != NULL, "glibc's dlsym was not found");
    bare = find_route(glibc_dlsym);
    hooked = find_route(dlsym);
    require(bare.launch_kernel != hooked.launch_kernel && bare.launch_graph != hooked.launch_graph,
            "the bare and hooked calls are the same: is the shim loaded?");
}

static void set_up(void) {
    int device;
    Handle context, module;
    CALL(cuInit, (unsigned), 0);
    CALL(cuDeviceGet, (int *, int), &device, 0);
    CALL(cuDevicePrimaryCtxRetain, (Handle *, int), &context, device);
    CALL(cuCtxSetCurrent, (Handle), context);
    CALL(cuModuleLoadData, (Handle *, const void *), &module, PTX);
    CALL(cuModuleGetFunction, (Handle *, Handle, const char *), &kernel, module, "nothing");
    CALL(cuStreamCreate, (Handle *, unsigned), &stream, STREAM_NON_BLOCKING);
    // Some arguments are stream-ordered allocations, so the shim has uses to follow.
    for (int i = 0; i < ARGUMENTS; ++i) {
        values[i] = i;
        arguments[i] = &values[i];
        if (i < POINTERS) {
            CALL(cuMemAllocAsync, (uint64_t *, size_t, Handle), &values[i], 4096, stream);
        }
    }
    CALL(cuStreamSynchronize, (Handle), stream);
}

static int launch_kernel(const struct route *route) {
    return route->launch_kernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL);
}

static Handle build_graph(int nodes) {
    Handle graph, exec;
    CALL(cuStreamBeginCapture_v2, (Handle, int), stream, CAPTURE_THREAD_LOCAL);
    for (int i = 0; i < nodes; ++i) check(launch_kernel(&hooked), "cuLaunchKernel");
    CALL(cuStreamEndCapture, (Handle, Handle *), stream, &graph);
    CALL(cuGraphInstantiateWithFlags, (Handle *, Handle, unsigned long long), &exec, graph, 0);
    CALL(cuGraphDestroy, (Handle), graph);
    return exec;
}

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

// Launches `graph`, or the kernel if that is NULL. The wait afterwards empties the launch queue.
static double time_batch(const struct route *route, Handle graph, int calls) {
    const int64_t start = now_ns();
    for (int i = 0; i < calls; ++i) {
        check(graph ? route->launch_graph(graph, stream) : launch_kernel(route), "a launch");
    }
    const int64_t end = now_ns();
    CALL(cuStreamSynchronize, (Handle), stream);
    return (double)(end - start) / calls;
}

static int ascending(const void *left, const void *right) {
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static double quartile(double samples[PAIRS], int which) {
    qsort(samples, PAIRS, sizeof *samples, ascending);
    return samples[PAIRS * which / 4];
}

static void measure(const char *name, Handle graph, int calls) {
    double bare_ns[PAIRS], hooked_ns[PAIRS], added_ns[PAIRS];
    for (int pair = -WARMUP_PAIRS; pair < PAIRS; ++pair) {
        const int bare_first = pair % 2 == 0;
        const double first = time_batch(bare_first ? &bare : &hooked, graph, calls);
        const double second = time_batch(bare_first ? &hooked : &bare, graph, calls);
        if (pair < 0) continue;
        bare_ns[pair] = bare_first ? first : second;
        hooked_ns[pair] = bare_first ? second : first;
        added_ns[pair] = hooked_ns[pair] - bare_ns[pair];
    }
    printf("{\"name\": \"%s\", \"graph\": %s, \"pairs\": %d, \"batch\": %d, ", name,
           graph ? "true" : "false", PAIRS, calls);
    const double bare_median = quartile(bare_ns, 2), hooked_median = quartile(hooked_ns, 2);
    printf("\"bare_ns\": %.1f, \"hooked_ns\": %.1f, \"ratio\": %.3f, ", bare_median, hooked_median,
           hooked_median / bare_median);
    printf("\"added_ns\": %.1f, \"added_q1_ns\": %.1f, \"added_q3_ns\": %.1f}\n",
           quartile(added_ns, 2), quartile(added_ns, 1), quartile(added_ns, 3));
}

int main(void) {
    find_routes();
    set_up();
    // Batches stay far below the launch queue's depth, or a launch would wait for the GPU.
    measure("kernel", NULL, 64);
    measure("graph-1", build_graph(1), 32);
    measure("graph-300", build_graph(300), 8);
    return 0;
}

// Calls to the CUDA driver that end the program if they fail. Each call declares its own function,
// so the C programs build without a CUDA toolkit.

#pragma once

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { STREAM_NON_BLOCKING = 1 };

typedef void *Handle;
typedef void *Lookup(void *library, const char *name);

static Handle driver, context;
static int device;

static inline void require(int condition, const char *problem) {
    if (condition) return;
    fprintf(stderr, "benchmark: %s\n", problem);
    exit(1);
}

static inline void check(int result, const char *function) {
    if (result == 0) return;
    fprintf(stderr, "benchmark: %s failed with %d\n", function, result);
    exit(1);
}

static inline void *find(Lookup *lookup, const char *name) {
    void *function = lookup(driver, name);
    if (!function) fprintf(stderr, "benchmark: no %s\n", name);
    require(function != NULL, "the driver lacks a function");
    return function;
}

// It goes through the shim, if that is loaded, so that the shim knows the objects.
#define CALL(name, parameters, ...)                   \
    do {                                              \
        static int(*function) parameters;             \
        if (!function) function = find(dlsym, #name); \
        check(function(__VA_ARGS__), #name);          \
    } while (0)

// Makes the first device's primary context current.
static inline void open_driver(void) {
    driver = dlopen("libcuda.so.1", RTLD_NOW);
    require(driver != NULL, "libcuda.so.1 cannot be loaded");
    CALL(cuInit, (unsigned), 0);
    CALL(cuDeviceGet, (int *, int), &device, 0);
    CALL(cuDevicePrimaryCtxRetain, (Handle *, int), &context, device);
    CALL(cuCtxSetCurrent, (Handle), context);
}

static inline int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

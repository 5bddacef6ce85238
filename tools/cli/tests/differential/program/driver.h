// The part of the CUDA driver API that the program uses. It is looked up at run time, as cudart
// does it, so one source builds with no toolkit and runs on a GPU and on the simulated driver.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef int CUresult;
typedef uint64_t Address;
typedef void *Handle;

#define STREAM_LEGACY ((Handle)1)
#define STREAM_PER_THREAD ((Handle)2)
#define PARAM_BUFFER_POINTER ((void *)1)
#define PARAM_BUFFER_SIZE ((void *)2)

enum { NOT_READY = 600 };
enum { STREAM_BLOCKING = 0, STREAM_NON_BLOCKING = 1 };
enum { EVENT_DISABLE_TIMING = 2, HOST_PORTABLE_AND_MAPPED = 3, ATTACH_GLOBAL = 1 };
enum { POOL_RELEASE_THRESHOLD = 4, FUNCTION_MAX_DYNAMIC_SHARED_BYTES = 8, CAPTURE_MODES = 3 };
enum { RELAXED_CAPTURE = 2 };
enum {
    LAUNCH_COOPERATIVE = 2,
    LAUNCH_CLUSTER_SIZE = 4,
    LAUNCH_CLUSTER_POLICY = 5,
    LAUNCH_PROGRAMMATIC = 6,
    LAUNCH_PRIORITY = 8
};

typedef struct {
    _Alignas(8) unsigned id;
    unsigned padding, value[16];
} LaunchAttribute;

typedef struct {
    unsigned grid[3], block[3], shared_bytes;
    Handle stream;
    LaunchAttribute *attributes;
    unsigned attribute_count;
} LaunchConfig;

_Static_assert(sizeof(LaunchAttribute) == 72 && sizeof(LaunchConfig) == 56, "as in cuda.h");

// The signatures are those of CUDA 12.0.
#define ENTRY_POINTS(X)                                                                            \
    X(cuInit, unsigned)                                                                            \
    X(cuDevicePrimaryCtxRetain, Handle *, int)                                                     \
    X(cuDevicePrimaryCtxReset, int)                                                                \
    X(cuCtxSetCurrent, Handle)                                                                     \
    X(cuCtxSynchronize, void)                                                                      \
    X(cuModuleLoadData, Handle *, const void *)                                                    \
    X(cuModuleGetFunction, Handle *, Handle, const char *)                                         \
    X(cuModuleUnload, Handle)                                                                      \
    X(cuLibraryLoadData, Handle *, const void *, void *, void *, unsigned, void *, void *,         \
      unsigned)                                                                                    \
    X(cuLibraryGetKernel, Handle *, Handle, const char *)                                          \
    X(cuLibraryUnload, Handle)                                                                     \
    X(cuFuncSetAttribute, Handle, int, int)                                                        \
    X(cuKernelSetAttribute, int, int, Handle, int)                                                 \
    X(cuMemAlloc, Address *, size_t)                                                               \
    X(cuMemFree, Address)                                                                          \
    X(cuMemHostAlloc, void **, size_t, unsigned)                                                   \
    X(cuMemAllocManaged, Address *, size_t, unsigned)                                              \
    X(cuMemAllocAsync, Address *, size_t, Handle)                                                  \
    X(cuMemFreeAsync, Address, Handle)                                                             \
    X(cuDeviceGetDefaultMemPool, Handle *, int)                                                    \
    X(cuMemPoolSetAttribute, Handle, int, void *)                                                  \
    X(cuMemcpyHtoD, Address, const void *, size_t)                                                 \
    X(cuMemcpyDtoH, void *, Address, size_t)                                                       \
    X(cuMemcpyHtoDAsync, Address, const void *, size_t, Handle)                                    \
    X(cuMemcpyDtoHAsync, void *, Address, size_t, Handle)                                          \
    X(cuMemcpyDtoDAsync, Address, Address, size_t, Handle)                                         \
    X(cuMemsetD32Async, Address, unsigned, size_t, Handle)                                         \
    X(cuStreamCreate, Handle *, unsigned)                                                          \
    X(cuStreamDestroy, Handle)                                                                     \
    X(cuStreamQuery, Handle)                                                                       \
    X(cuStreamSynchronize, Handle)                                                                 \
    X(cuStreamWaitEvent, Handle, Handle, unsigned)                                                 \
    X(cuEventCreate, Handle *, unsigned)                                                           \
    X(cuEventRecord, Handle, Handle)                                                               \
    X(cuEventSynchronize, Handle)                                                                  \
    X(cuLaunchHostFunc, Handle, void (*)(void *), void *)                                          \
    X(cuLaunchKernel, Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,          \
      unsigned, Handle, void **, void **)                                                          \
    X(cuLaunchKernelEx, const LaunchConfig *, Handle, void **, void **)                            \
    X(cuStreamBeginCapture, Handle, int)                                                           \
    X(cuStreamEndCapture, Handle, Handle *)                                                        \
    X(cuGraphInstantiateWithFlags, Handle *, Handle, unsigned long long)                           \
    X(cuStreamGetCaptureInfo, Handle, int *, uint64_t *, Handle *, const Handle **, size_t *)      \
    X(cuGraphGetNodes, Handle, Handle *, size_t *)                                                 \
    X(cuGraphExecUpdate, Handle, Handle, void *)                                                   \
    X(cuGraphLaunch, Handle, Handle)                                                               \
    X(cuGraphDestroy, Handle)                                                                      \
    X(cuGraphExecDestroy, Handle)

typedef struct {
#define X(name, ...) CUresult (*name)(__VA_ARGS__);
    ENTRY_POINTS(X)
#undef X
    // Its null stream is the per-thread one.
    CUresult (*cuLaunchKernel_ptsz)(Handle, unsigned, unsigned, unsigned, unsigned, unsigned,
                                    unsigned, unsigned, Handle, void **, void **);
    // Null on a real driver.
    CUresult (*cuSimulatedPeek)(uint32_t *, Address);
} Driver;

extern Driver driver;

void load_driver(void);

// For a call without which the program cannot go on.
#define MUST(name, ...) must(#name, driver.name(__VA_ARGS__))
void must(const char *name, CUresult result);

static inline bool is_simulated(void) { return driver.cuSimulatedPeek != NULL; }

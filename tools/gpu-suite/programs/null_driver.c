// A libcuda.so.1 that does nothing, so that a benchmark times the shim alone. It knows the two
// kernels of bench.h, and every graph is empty.

#include <stdint.h>
#include <string.h>

#include "kernels.h"

typedef uint64_t Handle;

enum { INVALID_VALUE = 1, CONTEXT = 0x1000, SMALL = 0x2000, LARGE = 0x3000 };

static _Thread_local int capturing;

#define NOTHING(name) \
    int name(void) { return 0; }

// Gives a new handle, or address, through its first parameter.
#define MAKER(name)                                                     \
    int name(Handle *made) {                                            \
        static _Atomic Handle next = 0x7f0000000000 + (__LINE__ << 24); \
        *made = next += 512;                                            \
        return 0;                                                       \
    }

NOTHING(cuInit)
NOTHING(cuCtxSetCurrent)
NOTHING(cuDeviceGet)
NOTHING(cuEventQuery)
NOTHING(cuEventRecord)
NOTHING(cuGraphDestroy)
NOTHING(cuGraphExecDestroy)
NOTHING(cuGraphLaunch)
NOTHING(cuLaunchKernel)
NOTHING(cuStreamDestroy_v2)
NOTHING(cuStreamSynchronize)
NOTHING(cuThreadExchangeStreamCaptureMode)
MAKER(cuEventCreate)
MAKER(cuGraphInstantiateWithFlags)
MAKER(cuMemAllocAsync)
MAKER(cuMemAlloc_v2)
MAKER(cuModuleLoadData)
MAKER(cuStreamCreate)

int cuDriverGetVersion(int *version) { return *version = 13000, 0; }
int cuCtxGetCurrent(Handle *context) { return *context = CONTEXT, 0; }
int cuDevicePrimaryCtxRetain(Handle *context) { return *context = CONTEXT, 0; }
int cuStreamGetCtx(Handle stream, Handle *context) { return *context = CONTEXT, 0; }
int cuStreamGetFlags(Handle stream, unsigned *flags) { return *flags = 1, 0; }
int cuStreamBeginCapture_v2(void) { return capturing = 1, 0; }
int cuStreamIsCapturing(Handle stream, int *status) { return *status = capturing, 0; }
int cuStreamEndCapture(Handle stream, Handle *graph) { return capturing = 0, cuEventCreate(graph); }
int cuGraphGetNodes(Handle graph, Handle *nodes, size_t *count) { return *count = 0, 0; }

int cuModuleGetFunction(Handle *kernel, Handle module, const char *name) {
    return *kernel = strcmp(name, KERNEL_NAME) == 0 ? SMALL : LARGE, 0;
}

int cuFuncGetName(const char **name, Handle kernel) {
    return *name = kernel == SMALL ? KERNEL_NAME : LARGE_KERNEL_NAME, 0;
}

int cuFuncGetParamInfo(Handle kernel, size_t index, size_t *offset, size_t *bytes) {
    *offset = 8 * index, *bytes = kernel == SMALL ? 8 : LARGE_BYTES;
    return index < (kernel == SMALL ? ARGUMENTS : 1) ? 0 : INVALID_VALUE;
}

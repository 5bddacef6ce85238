// Another preloaded library. It counts graph launches, and for CUDA 99 answers as a newer driver would.
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "driver.h"

#define NEXT(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

static int launches;

CUresult cuGraphLaunch(CUgraphExec exec, CUstream stream) {
    launches++;
    return NEXT(cuGraphLaunch)(exec, stream);
}

static CUresult newer_launch(void) { return 4242; }

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status) {
    if (version == 99000) return *function = newer_launch, CUDA_SUCCESS;
    return NEXT(cuGetProcAddress_v2)(name, function, version, flags, status);
}

__attribute__((destructor)) static void tell(void) {
    if (launches) printf("%d launches\n", launches);
}

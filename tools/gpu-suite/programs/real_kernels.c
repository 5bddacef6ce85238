// Lets the simulated driver's test programs run on a GPU. They are compiled to call this in place of
// cuModuleLoadData, and get the file $KERNELS for their empty kernels.
#include <stdlib.h>

int cuModuleLoad(void *module, const char *path);

int load_real_kernels(void *module, const void *image) {
    (void)image;
    return cuModuleLoad(module, getenv("KERNELS"));
}

// Starts the driver in the file that its argument names.
#include <dlfcn.h>

int main(int argc, char **argv) {
    void *loader = dlopen("libcuda.so.1", RTLD_NOW), *driver = dlopen(argv[1], RTLD_NOW);
    int (*init)(unsigned) = loader && driver ? dlsym(driver, "cuInit") : 0;
    return init ? init(0) : 1;
}

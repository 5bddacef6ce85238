// Runs a library's `main` after opening it with RTLD_DEEPBIND, which puts its own symbols first.
//
//     deep_binding LIBRARY
#include <dlfcn.h>
#include <stddef.h>

int main(int argc, char **argv) {
    int (*other)(int, char **) = dlsym(dlopen(argv[1], RTLD_NOW | RTLD_DEEPBIND), "main");
    return other ? other(argc - 1, argv + 1) : 0;
}

// A library that has nothing to do with the driver, built once for each NAME.
#include <dlfcn.h>
#include <stddef.h>

const char *which(void) { return NAME; }

// What these find depends on which library calls `dlsym`.
const char *which_is_next(void) {
    const char *(*next)(void) = dlsym(RTLD_NEXT, "which");
    return next ? next() : "none";
}

#ifdef PLUGIN
int private_to_plugin;

int finds_itself(void) { return dlsym(RTLD_DEFAULT, "private_to_plugin") == &private_to_plugin; }

int cuInit(unsigned flags) { return 4242; }
#endif

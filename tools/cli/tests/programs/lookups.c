// Prints what symbol lookups give in a program that has not loaded the driver, and then in one
// that has. It is linked to two builds of foreign_library.c and opens a third.
#define UNLINKED
#include <dlfcn.h>

#include "common.h"

const char *which_is_next(void);

static void look_up(const char *label, void *handle, const char *name) {
    void *found = dlsym(handle, name);
    printf("%s: %s, %s\n", label, found ? "found" : "missing", dlerror() ? "error" : "no error");
}

int main(void) {
    const char *(*after_main)(void) = dlsym(RTLD_NEXT, "which");
    printf("after the program: %s\nafter the first: %s\n", after_main(), which_is_next());

    void *plugin = dlopen("./libplugin.so", RTLD_NOW | RTLD_LOCAL);
    REQUIRE(plugin);
    int (*finds_itself)(void) = dlsym(plugin, "finds_itself");
    printf("plugin finds itself: %d\n", finds_itself());
    look_up("the plugin's from outside", RTLD_DEFAULT, "private_to_plugin");
    REQUIRE(!dlsym(plugin, "no_such_symbol"));
    printf("%s\n", dlerror());

    look_up("probe", RTLD_DEFAULT, "cuInit");
    look_up("probe of the program", dlopen(NULL, RTLD_NOW), "cuInit");
    look_up("probe of what follows", RTLD_NEXT, "cuInit");
    look_up("driver function of the plugin", plugin, "cuGraphLaunch");

    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    REQUIRE(driver);
    __typeof__(cuInit) *init = dlsym(driver, "cuInit"), *namesake = dlsym(plugin, "cuInit");
    printf("driver's cuInit: %d\n", init(0));
    printf("error left behind: %s\n", dlerror() ? "yes" : "no");
    printf("plugin's cuInit: %d\n", namesake(0));
    look_up("hooked", driver, "cuGraphLaunch");
    look_up("not hooked", driver, "cuDeviceGetCount");
    look_up("longer name", driver, "cuGraphLaunch_v9");
    look_up("hooked, but not in this driver", driver, "cuStreamBeginCaptureToCig");
    return 0;
}

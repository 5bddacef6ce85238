// A preload that drops kernel launches, device memsets and device copies. It shows the most that any
// way of submitting them could gain. A program's results are wrong under it.
//
// Nothing is dropped until the program sets `drops_launches`, as `turn_taking.py` does.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef uint64_t Word;
typedef int Call(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word);
typedef int Resolver(const char *name, void **function, int version, Word flags, void *result);

bool drops_launches;
static Resolver *real_resolver;

#define CALLS(X) X(cuLaunchKernel) X(cuLaunchKernelEx) X(cuMemsetD8Async) X(cuMemcpyDtoDAsync)

#define DEFINE(name)                                                                              \
    static Call *real_##name;                                                                     \
    static int drop_##name(Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, \
                           Word j, Word k) {                                                      \
        return drops_launches ? 0 : real_##name(a, b, c, d, e, f, g, h, i, j, k);                 \
    }
CALLS(DEFINE)

// Only the first ABI that is asked for under a name, which is the one for the legacy stream.
#define SWAP(call)                                                                                \
    if (!strcmp(name, #call) && (!real_##call || real_##call == *function))                       \
        real_##call = *function, *function = drop_##call;

static int resolve(const char *name, void **function, int version, Word flags, void *result) {
    int status = real_resolver(name, function, version, flags, result);
    if (status != 0 || !*function) return status;
    if (*function == real_resolver) *function = resolve;
    CALLS(SWAP)
    return status;
}

void *dlsym(void *library, const char *name) {
    void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
    if (strncmp(name, "cu", 2)) return real(library, name);
    void *found = real(library, name), **function = &found;
    if (found && !strcmp(name, "cuGetProcAddress_v2")) real_resolver = found, found = resolve;
    if (found) { CALLS(SWAP) }
    return found;
}

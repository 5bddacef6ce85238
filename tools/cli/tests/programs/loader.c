// A libcuda.so.1 like WSL2's: each export jumps into the real driver, which is another file, so the
// resolver hands out addresses that are not this library's.
//
// `exports.h` has an EXPORT(name) for each of the driver's functions. LOADER_MODE=global opens the
// driver with RTLD_GLOBAL. With LOADER_MODE=opaque the resolver's cuStreamSynchronize is one that no
// file exports.
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifdef __x86_64__
#define JUMP(slot) "jmp *" slot "(%rip)"
#else
#define JUMP(slot) "adrp x16, " slot "\n ldr x16, [x16, :lo12:" slot "]\n br x16"
#endif

#define EXPORT(name)                                                                               \
    __attribute__((used)) static void *name##_slot;                                                \
    __asm__(".pushsection .text\n.globl " #name "\n.type " #name ", %function\n" #name             \
            ":\n" JUMP(#name "_slot") "\n.popsection");
#include "exports.h"
#undef EXPORT

// Sends an export's calls to `function`, the shim's own calls too. Gives the function that it replaces.
void *loader_redirect(const char *name, void *function) {
#define EXPORT(export)                                                                             \
    if (!strcmp(name, #export)) return __atomic_exchange_n(&export##_slot, function, __ATOMIC_SEQ_CST);
#include "exports.h"
#undef EXPORT
    abort();
}

typedef int Resolver(const char *name, void **function, int version, uint64_t flags, int *status);
static Resolver *resolve;

static int unexported_wait(void *stream) { return ((int (*)(void *))cuStreamSynchronize_slot)(stream); }

static int resolve_opaquely(const char *name, void **function, int version, uint64_t flags, int *status) {
    int result = resolve(name, function, version, flags, status);
    if (!strcmp(name, "cuStreamSynchronize")) *function = unexported_wait;
    return result;
}

__attribute__((constructor)) static void load(void) {
    const char *mode = getenv("LOADER_MODE") ?: "";
    void *driver = dlopen(REAL_DRIVER, RTLD_NOW | (strcmp(mode, "global") ? RTLD_LOCAL : RTLD_GLOBAL));
    if (!driver) abort();
#define EXPORT(name) name##_slot = dlsym(driver, #name);
#include "exports.h"
    if (!strcmp(mode, "opaque")) resolve = loader_redirect("cuGetProcAddress_v2", resolve_opaquely);
}

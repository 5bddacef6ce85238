// Timed turns of launches in an order that never repeats, with a wait now and then.
//
// It does one turn to start up and one for each line on stdin, and prints a JSON line for each.
// Every kernel multiplies the same words and adds to them, so the digest depends on the order.
// Its arguments are the steps of arithmetic that the host does before each launch, and the
// launches of the first turn.

#include "driver.h"

enum { KERNELS = 32, WORDS = 32, LAUNCHES = 80000, MEAN_LAUNCHES_TO_A_WAIT = 256 };

static const char HEADER[] = ".version 8.0\n.target sm_70\n.address_size 64\n";

// Takes the kernel's number and its odd multiplier.
static const char KERNEL[] =
    ".visible .entry mix%d(\n  .param .u64 words,\n  .param .u32 addend\n)\n{\n"
    "  .reg .u64 address, offset;\n  .reg .u32 lane, term, word;\n"
    "  ld.param.u64 address, [words];\n"
    "  ld.param.u32 term, [addend];\n"
    "  cvta.to.global.u64 address, address;\n"
    "  mov.u32 lane, %%tid.x;\n"
    "  mul.wide.u32 offset, lane, 4;\n"
    "  add.u64 address, address, offset;\n"
    "  add.u32 term, term, lane;\n"
    "  ld.global.u32 word, [address];\n"
    "  mad.lo.u32 word, word, %d, term;\n"
    "  st.global.u32 [address], word;\n"
    "  ret;\n}\n";

static Handle stream, kernels[KERNELS];
static uint64_t words;

static uint32_t random_number(void) {
    static uint64_t state = 1;
    state = state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return state >> 32;
}

static void set_up(void) {
    static char ptx[sizeof HEADER + KERNELS * (sizeof KERNEL + 16)];
    int length = sprintf(ptx, "%s", HEADER);
    for (int i = 0; i < KERNELS; ++i) length += sprintf(ptx + length, KERNEL, i, 2 * i + 3);

    Handle module;
    open_driver();
    CALL(cuModuleLoadData, (Handle *, const void *), &module, ptx);
    for (int i = 0; i < KERNELS; ++i) {
        char name[16];
        snprintf(name, sizeof name, "mix%d", i);
        CALL(cuModuleGetFunction, (Handle *, Handle, const char *), &kernels[i], module, name);
    }
    CALL(cuStreamCreate, (Handle *, unsigned), &stream, STREAM_NON_BLOCKING);
    CALL(cuMemAlloc_v2, (uint64_t *, size_t), &words, WORDS * sizeof(uint32_t));
    CALL(cuMemsetD32Async, (uint64_t, unsigned, size_t, Handle), words, 1, WORDS, stream);
}

static void synchronize(void) { CALL(cuStreamSynchronize, (Handle), stream); }

static int host_steps;

static void launch_any(void) {
    for (int step = 0; step < host_steps; ++step) random_number();
    uint32_t addend = random_number();
    void *arguments[] = {&words, &addend};
    CALL(cuLaunchKernel,
         (Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle,
          void **, void **),
         kernels[random_number() % KERNELS], 1, 1, 1, WORDS, 1, 1, 0, stream, arguments, NULL);
}

static void take_turn(int launches) {
    const int64_t start = now_ns();
    for (int i = 0; i < launches; ++i) {
        launch_any();
        if (random_number() % MEAN_LAUNCHES_TO_A_WAIT == 0) synchronize();
    }
    synchronize();
    const double rate = launches * 1e9 / (now_ns() - start);

    uint32_t result[WORDS], digest = 0;
    CALL(cuMemcpyDtoH_v2, (void *, uint64_t, size_t), result, words, sizeof result);
    for (int i = 0; i < WORDS; ++i) digest = (digest ^ result[i]) * 16777619;
    printf("{\"rate\": %.1f, \"digest\": \"%08x\"}\n", rate, digest);
    fflush(stdout);
}

int main(int argc, char **argv) {
    char line[16];
    host_steps = argc > 1 ? atoi(argv[1]) : 0;
    set_up();
    take_turn(argc > 2 ? atoi(argv[2]) : LAUNCHES);
    while (fgets(line, sizeof line, stdin)) take_turn(LAUNCHES);
    return 0;
}

// Values that a graph freezes, for --verify, and healthy programs that look like it. See twins.h.
#include "real_kernels.h"
#include "twins.h"

enum { WARM_UPS = 3, REPLAYS = 6, FIRST = 10 };

#define COUNT(array) (int)(sizeof(array) / sizeof *(array))
#define ENTRY(name, second) ".entry " name "(.param .u64 data, .param " second ") { ret; }\n"

static const char ptx[] = ".version 8.0\n.target sm_50\n.address_size 64\n"
    ENTRY("scale", ".f32 factor")
    ENTRY("_Z5decayPfd", ".f64 factor")
    ENTRY("_Z6pairedPf4Pair", ".align 4 .b8 pair[8]")
    ENTRY("takes_word", ".u64 word")
    ENTRY("_Z8generateP17curandStateXORWOWm", ".u64 offset")
    ENTRY("_ZN2at6native4fillEPfm", ".u64 value");

static CUmodule module;
typedef void Step(unsigned value);

static void prepare(void) {
    load_kernels();
    CHECK(cuModuleLoadData(&module, ptx));
}

static void run(const char *name, unsigned blocks, void *argument) {
    CUfunction function;
    CHECK(cuModuleGetFunction(&function, module, name));
    CHECK(cuLaunchKernel(function, blocks, 1, 1, 32, 1, 1, 0, a, (void *[]){&result, argument}, NULL));
}

#define COPY_OF(length)                                                                            \
    ((CUDA_KERNEL_NODE_PARAMS){gw_copy, {1, 1, 1}, {WORDS, 1, 1}, 0, (void *[]){&source, &result, &(unsigned){length}}})

static void copy_words(unsigned length) { launch(&COPY_OF(length), a); }

static void attend(unsigned length) {
    run("scale", 1, &(float){0.5f});
    copy_words(length);
}

static void eagerly(Step step, unsigned value) {
    step(value);
    CHECK(cuStreamSynchronize(a));
}

static CUgraph capture(Step step, unsigned value) {
    CUgraph graph;
    CHECK(cuStreamBeginCapture_v2(a, CU_STREAM_CAPTURE_MODE_GLOBAL));
    step(value);
    CHECK(cuStreamEndCapture(a, &graph));
    return graph;
}

static void replay(CUgraphExec exec, int times) {
    while (times--) run_to_end(exec);
}

static void print_words_copied(void) {
    unsigned words[WORDS], copied = 0;
    CHECK(cuMemcpyDtoH_v2(words, result, BYTES));
    for (int i = 0; i < WORDS; i++) copied += words[i] == PATTERN;
    printf("%u\n", copied);
}

// Each step has the next value. The correct twin captures again for each.
static void counting(Step step) {
    prepare();
    unsigned value = FIRST;
    while (value < FIRST + WARM_UPS) eagerly(step, value++);
    CUgraphExec exec = instantiate(capture(step, value));
    for (int i = 0; i < REPLAYS; i++, value++) {
        if (!faulty && i > 0) update(exec, capture(step, value));
        run_to_end(exec);
    }
    print_words_copied();
}

static void scale_step(unsigned value) { run("scale", 1, &(float){1.0f / value}); }
static void decay_step(unsigned value) { run("_Z5decayPfd", 1, &(double){value / 4.0}); }
static void grid_step(unsigned value) { run("scale", value, &(float){1}); }
static void both_step(unsigned value) { run("takes_word", value, &(uint64_t){32 * value}); }
static void copy_step(unsigned value) { CHECK(cuMemcpyDtoDAsync_v2(result, source, 4 * value, a)); }
static void memset_step(unsigned value) { CHECK(cuMemsetD32Async(result, PATTERN, value, a)); }

static void length(void) { counting(attend); }
static void untyped_float(void) { counting(scale_step); }
static void typed_double(void) { counting(decay_step); }
static void grid(void) { counting(grid_step); }
static void length_and_grid(void) { counting(both_step); }
static void copy_size(void) { counting(copy_step); }
static void memset_size(void) { counting(memset_step); }

// The capture has the last warm-up's length. The correct twin patches the node, though only after a while.
static void last_length(void) {
    prepare();
    for (int i = 1; i <= WARM_UPS; i++) eagerly(copy_words, 8 * i);
    CUgraph graph = capture(copy_words, 8 * WARM_UPS);
    CUgraphExec exec = instantiate(graph);
    CUgraphNode node;
    CHECK(cuGraphGetNodes(graph, &node, &(size_t){1}));
    replay(exec, REPLAYS);
    if (!faulty) CHECK(cuGraphExecKernelNodeSetParams_v2(exec, node, &COPY_OF(WORDS)));
    run_to_end(exec);
    print_words_copied();
}

// Warms up and captures at FIRST, and then has an eager step before each replay.
static void beside_eager_steps(const unsigned *lengths, int steps) {
    prepare();
    for (int i = 0; i < WARM_UPS; i++) eagerly(attend, FIRST);
    CUgraphExec exec = instantiate(capture(attend, FIRST));
    for (int i = 0; i < steps; i++) eagerly(attend, lengths[i]), run_to_end(exec);
}

// In the correct twin, eager steps serve the sizes that have no graph.
static void grows_later(void) {
    beside_eager_steps(faulty ? (unsigned[]){11, 12, 13, 14, 15} : (unsigned[]){17, 23, 40, 3, 31}, 5);
}

// In the correct twin, they serve what is left over.
static void changes_once(void) {
    beside_eager_steps(faulty ? (unsigned[]){10, 10, 20, 20, 20} : (unsigned[]){7, 7, 7, 7, 7}, 5);
}

// The rest are healthy.

static void graph_for_each_size(void) {
    prepare();
    for (unsigned size = 1; size <= 4; size++) eagerly(attend, size);
    for (unsigned size = 4; size >= 1; size--) {
        CUgraphExec exec = instantiate(capture(attend, size));
        for (int i = 1; i <= REPLAYS; i++) run_to_end(exec), eagerly(attend, 4 + i);
    }
}

static void kernel_by_size(unsigned size) { size > 4 ? copy_step(size) : copy_words(size); }

static void other_kernel_for_each_size(void) {
    prepare();
    for (unsigned size = 1; size <= 4; size++) eagerly(kernel_by_size, size);
    for (unsigned size = 4; size <= 8; size += 4) replay(instantiate(capture(kernel_by_size, size)), REPLAYS);
}

static void warm_up_then_capture(Step step, const unsigned *values, int warm_ups) {
    prepare();
    for (int i = 0; i < warm_ups; i++) eagerly(step, values[i]);
    replay(instantiate(capture(step, values[warm_ups])), REPLAYS);
}

static void layers_step(unsigned first) {
    for (unsigned i = 0; i < 4; i++) copy_words(first + i);
}

static void unrolled_step(unsigned value) { attend(2 * value), attend(2 * value + 1); }

static void timed_step(unsigned value) {
    CHECK(cuEventRecord(new_event(), a));
    copy_words(value);
}

static void struct_step(unsigned value) { run("_Z6pairedPf4Pair", 1, (unsigned[]){value, 0}); }
static void pointer_step(unsigned value) { run("takes_word", 1, &(CUdeviceptr){source + 4 * value}); }
static void seed_step(unsigned value) { run("takes_word", 1, &(uint64_t){value * value * 0x1234567u}); }
static void curand_step(unsigned value) { run("_Z8generateP17curandStateXORWOWm", 1, &(uint64_t){value}); }
static void pytorch_step(unsigned value) { copy_words(value), run("_ZN2at6native4fillEPfm", 1, &(uint64_t){0}); }
static void mean_step(unsigned size) { copy_words(size), scale_step(size); }
static void new_buffers_step(unsigned value) {
    static CUdeviceptr memory;
    if (!memory) memory = buffer();
    CHECK(cuMemsetD32Async(memory + BYTES * value, 0, value, a));
}

#define HEALTHY(name, step, ...)                                                                   \
    static void name(void) {                                                                       \
        const unsigned values[] = {__VA_ARGS__};                                                   \
        warm_up_then_capture(step, values, COUNT(values) - 1);                                     \
    }

HEALTHY(loop_in_step, layers_step, 1, 1, 1, 1)
HEALTHY(one_turn_of_a_loop, copy_words, 1, 2, 3, 1, 2, 3, 3)
HEALTHY(unrolled, unrolled_step, 1, 2, 3, 4)
HEALTHY(largest_size, mean_step, 1, 2, 4, 8, 8)
HEALTHY(prompts_then_decode, attend, 17, 40, 9, 1)
HEALTHY(tuned, copy_words, 1, 2, 3, 4, 2)
HEALTHY(tuned_by_events, timed_step, 1, 2, 3, 4, 4)
HEALTHY(tuned_grid, grid_step, 1, 2, 3, 4, 4)
HEALTHY(in_a_struct, struct_step, 1, 2, 3, 4)
HEALTHY(pointers, pointer_step, 1, 2, 3, 4)
HEALTHY(seeds, seed_step, 1, 2, 3, 4)
HEALTHY(generator, curand_step, 1, 2, 3, 4)
HEALTHY(pytorch, pytorch_step, 1, 2, 3, 4)
HEALTHY(other_memory, new_buffers_step, 1, 2, 3, 4)

static void replayed_once(void) {
    prepare();
    for (unsigned value = 1; value <= WARM_UPS; value++) eagerly(attend, value);
    run_to_end(instantiate(capture(attend, WARM_UPS + 1)));
}

MAIN(CASE(length), CASE(untyped_float), CASE(typed_double), CASE(grid), CASE(length_and_grid), CASE(copy_size),
     CASE(memset_size), CASE(last_length), CASE(grows_later), CASE(changes_once), CASE(graph_for_each_size),
     CASE(other_kernel_for_each_size), CASE(loop_in_step), CASE(one_turn_of_a_loop), CASE(unrolled),
     CASE(largest_size), CASE(prompts_then_decode), CASE(tuned), CASE(tuned_by_events), CASE(tuned_grid),
     CASE(in_a_struct), CASE(pointers), CASE(seeds), CASE(generator), CASE(pytorch), CASE(other_memory),
     CASE(replayed_once))

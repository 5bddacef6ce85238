// Graphs that reach a block only through a table of pointers. The kernels do nothing.
#include "../../../../include/graphwarden.h"
#include "twins.h"

enum { BATCH = 4, TABLE_BYTES = 8 * BATCH };

// One whose name has no types, `batched(float const* const*, float*)`, `set(float**, float*)`,
// PyTorch's `copy_` and `_foreach_copy_`.
static CUfunction untyped, batched, set, elementwise, foreach;
static CUdeviceptr table, pointers[BATCH];

#define KERNEL(symbol, parameters) ".entry " symbol "(" parameters ") { ret; }\n"
#define TWO ".param .u64 a, .param .u64 b"
#define ELEMENTWISE "_ZN2at6native29vectorized_elementwise_kernelILi4EEEvi"
#define FOREACH "_ZN2at6native25multi_tensor_apply_kernelI18TensorListMetadataEEvT_"

static CUdeviceptr new_block(size_t bytes) {
    CUdeviceptr block;
    CHECK(cuMemAlloc_v2(&block, bytes));
    return block;
}

static void prepare(void) {
    CUmodule module;
    CHECK(cuModuleLoadData(&module, ".version 8.0\n" KERNEL("untyped", TWO) KERNEL("_Z7batchedPKPKfPf", TWO)
        KERNEL("_Z3setPPfS_", TWO) KERNEL(FOREACH, ".param .align 8 .b8 lists[256]")
        KERNEL(ELEMENTWISE, ".param .u32 n, .param .u32 f, .param .align 8 .b8 data[16]")));
    CHECK(cuModuleGetFunction(&untyped, module, "untyped"));
    CHECK(cuModuleGetFunction(&batched, module, "_Z7batchedPKPKfPf"));
    CHECK(cuModuleGetFunction(&set, module, "_Z3setPPfS_"));
    CHECK(cuModuleGetFunction(&elementwise, module, ELEMENTWISE));
    CHECK(cuModuleGetFunction(&foreach, module, FOREACH));
    table = new_block(1 << 20);
    for (int i = 0; i < BATCH; i++) pointers[i] = new_block(BYTES);
}

static void give(CUfunction kernel, CUdeviceptr first) {
    CHECK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, a, (void *[]){&first, &result}, NULL));
}

static void copy_elements(CUdeviceptr to, CUdeviceptr from) {
    void *params[] = {&(int){BATCH}, &(int){0}, (CUdeviceptr[]){to, from}};
    CHECK(cuLaunchKernel(elementwise, 1, 1, 1, 1, 1, 1, 0, a, params, NULL));
}

static void upload(CUdeviceptr to, const void *from, size_t bytes) {
    CHECK(cuMemcpyAsync(to, (CUdeviceptr)from, bytes, a));
}

static void upload_table(void) { upload(table, pointers, TABLE_BYTES); }

static void begin(void) { CHECK(cuStreamBeginCapture_v2(a, CU_STREAM_CAPTURE_MODE_GLOBAL)); }

static CUgraphExec end(void) {
    CUgraph graph;
    CHECK(cuStreamEndCapture(a, &graph));
    return instantiate(graph);
}

static CUgraphExec reader(CUfunction kernel, CUdeviceptr of) { return begin(), give(kernel, of), end(); }

static void drop(int index) {
    CHECK(cuStreamSynchronize(a));
    CHECK(cuMemFree_v2(pointers[index]));
}

static void replay(CUgraphExec exec) { run_to_end(exec), run_to_end(exec); }

// The graph has run, and a block of its table has been freed since.
static CUgraphExec left_dangling(void) {
    prepare(), upload_table(), give(batched, table);
    CUgraphExec exec = reader(batched, table);
    return replay(exec), drop(2), exec;
}

static void uploaded_again(void) {
    CUgraphExec exec = left_dangling();
    pointers[2] = pointers[0];
    if (!faulty) upload_table();
    replay(exec);
}

static void read_by_an_untyped_kernel(void) {
    prepare(), upload_table(), give(untyped, table);
    CUgraphExec exec = reader(untyped, table);
    if (faulty) drop(2);
    replay(exec);
}

static void one_entry_replaced(void) {
    CUgraphExec exec = left_dangling();
    upload(table + 8 * (faulty ? 1 : 2), pointers, 8);
    replay(exec);
}

static void replaced_by_a_shorter_list(void) {
    CUgraphExec exec = left_dangling();
    if (!faulty) upload(table, pointers, 16);
    replay(exec);
}

static void cleared(void) {
    CUgraphExec exec = left_dangling();
    CHECK(cuMemsetD32Async(table + (faulty ? TABLE_BYTES : 16), 0, 2, a));
    replay(exec);
}

static void set_by_a_kernel(void) {
    CUgraphExec exec = left_dangling();
    give(faulty ? batched : set, table);
    replay(exec);
}

static void set_by_pytorch(void) {
    CUgraphExec exec = left_dangling();
    faulty ? copy_elements(result, table) : copy_elements(table, result);
    replay(exec);
}

static void set_by_a_foreach(void) {
    CUgraphExec exec = left_dangling();
    CUdeviceptr lists[32] = {result, [16] = faulty ? source : table};
    CHECK(cuLaunchKernel(foreach, 1, 1, 1, 1, 1, 1, 0, a, (void *[]){lists}, NULL));
    replay(exec);
}

static void set_in_the_graph(void) {
    prepare(), upload_table(), begin();
    if (!faulty) give(set, table);
    give(batched, table);
    CUgraphExec exec = end();
    drop(2), replay(exec);
}

static void set_by_another_graph(void) {
    CUgraphExec exec = left_dangling();
    if (!faulty) replay(reader(set, table));
    replay(exec);
}

static void uploaded_after_the_capture(void) {
    prepare();
    CUgraphExec exec = reader(batched, table);
    upload_table(), replay(exec);
    if (faulty) drop(2);
    replay(exec);
}

static void behind_the_kernels_pointer(void) {
    prepare(), upload_table(), drop(1);
    replay(reader(batched, table + (faulty ? 8 : 16)));
}

static void copied_on_the_device(void) {
    prepare(), upload_table();
    CUdeviceptr copy = new_block(BYTES), other = new_block(BYTES);
    CHECK(cuMemcpyDtoDAsync_v2(copy, table, TABLE_BYTES, a));
    begin();
    CHECK(cuMemcpyDtoDAsync_v2(other, copy, faulty ? TABLE_BYTES : 16, a));
    give(batched, other);
    CUgraphExec exec = end();
    replay(exec), drop(2), replay(exec);
}

static CUdeviceptr *pinned_table(void) {
    void *pinned;
    CHECK(cuMemAllocHost_v2(&pinned, TABLE_BYTES));
    return memcpy(pinned, pointers, TABLE_BYTES);
}

static void uploaded_from_pinned_memory(void) {
    prepare(), upload(table, pinned_table(), TABLE_BYTES);
    if (faulty) drop(2);
    replay(reader(batched, table));
}

static CUgraphExec uploader(CUdeviceptr *from) {
    return begin(), upload(table, from, TABLE_BYTES), give(untyped, table), end();
}

static void uploaded_by_a_node(void) {
    prepare();
    CUdeviceptr *pinned = pinned_table();
    CUgraphExec exec = uploader(pinned);
    drop(2);
    if (!faulty) pinned[2] = pinned[0];
    replay(exec);
}

static void source_stored_anew(void) {
    prepare();
    CUdeviceptr *pinned = pinned_table();
    CUgraphExec exec = uploader(pinned);
    replay(exec), drop(2);
    if (!faulty) REQUIRE((pinned[2] = new_block(BYTES)) == pointers[2]);
    replay(exec);
}

static void fill_source(void *pinned) { ((CUdeviceptr *)pinned)[2] = pointers[0]; }

static void source_filled_by_a_host_node(void) {
    prepare();
    CUdeviceptr *pinned = pinned_table();
    begin();
    if (!faulty) CHECK(cuLaunchHostFunc(a, fill_source, pinned));
    upload(table, pinned, TABLE_BYTES), give(batched, table);
    CUgraphExec exec = end();
    drop(2), replay(exec);
}

static void table_freed_and_reused(void) {
    prepare(), upload_table(), drop(2);
    if (!faulty) {
        CHECK(cuMemFree_v2(table));
        REQUIRE(new_block(1 << 20) == table);
    }
    replay(reader(batched, table));
}

static void among_other_data(void) {
    static uint64_t data[1 << 17];
    prepare();
    for (int i = 0; i < 1 << 17; i++) data[i] = faulty && i % 4 == 0 ? pointers[i / 4 % BATCH] : i + 1;
    data[5] = pointers[2], data[6] = pointers[2] + 8;
    upload(table, data, sizeof data), drop(2);
    replay(reader(batched, table));
}

static void only_numbers_to_pytorch(void) {
    prepare(), upload_table(), begin();
    faulty ? give(batched, table) : copy_elements(result, table);
    CUgraphExec exec = end();
    drop(2), replay(exec);
}

// The table and its two blocks are an allocator's.
static CUgraphExec in_an_allocator(int pool) {
    prepare();
    graphwarden_block_allocated_on((void *)table, 512, a, 0);
    for (int i = 0; i < 2; i++) graphwarden_block_allocated_on((void *)(pointers[i] = table + 512 * (i + 1)), 512, a, pool);
    upload(table, pointers, 16), give(untyped, table);
    return reader(untyped, table);
}

static void block_handed_out_again(void) {
    if (!graphwarden_block_freed) return;
    CUgraphExec exec = in_an_allocator(0);
    graphwarden_block_freed((void *)pointers[1]);
    graphwarden_block_allocated_on((void *)pointers[1], 512, a, 0);
    if (!faulty) upload(table, pointers, 16);
    replay(exec);
}

static void block_of_a_private_pool(void) {
    if (!graphwarden_block_freed) return;
    CUgraphExec exec = in_an_allocator(!faulty);
    graphwarden_block_freed((void *)pointers[1]);
    replay(exec);
}

MAIN(CASE(uploaded_again), CASE(read_by_an_untyped_kernel), CASE(one_entry_replaced), CASE(replaced_by_a_shorter_list),
     CASE(cleared), CASE(set_by_a_kernel), CASE(set_by_pytorch), CASE(set_by_a_foreach), CASE(set_in_the_graph),
     CASE(set_by_another_graph), CASE(uploaded_after_the_capture), CASE(behind_the_kernels_pointer),
     CASE(copied_on_the_device), CASE(uploaded_from_pinned_memory), CASE(uploaded_by_a_node), CASE(source_stored_anew),
     CASE(source_filled_by_a_host_node), CASE(table_freed_and_reused), CASE(among_other_data),
     CASE(only_numbers_to_pytorch), CASE(block_handed_out_again), CASE(block_of_a_private_pool))

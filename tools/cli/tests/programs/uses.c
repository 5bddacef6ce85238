// A case for each way in which work comes to name a block. An event makes the order. See pair.h.
#include "pair.h"

// Plain memory, which a graph names before or after it names the block.
static CUdeviceptr decoy;

static CUgraphNode only_node(CUgraph graph) {
    CUgraphNode node;
    CHECK(cuGraphGetNodes(graph, &node, &(size_t){1}));
    return node;
}

static void update(CUgraphExec exec, CUgraph graph) {
    CHECK(cuGraphExecUpdate_v2(exec, graph, &(CUgraphExecUpdateResultInfo){0}));
}

static void captured(CUdeviceptr from, CUdeviceptr to, CUstream stream) {
    CUgraph graph;
    CHECK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    spin(stream);
    launch(&COPY_KERNEL(from, to), stream);
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphLaunch(instantiate(graph), stream));
}

static void graph_update(CUdeviceptr from, CUdeviceptr to, CUstream stream) {
    CUgraphExec exec = instantiate(graph_of(&COPY_KERNEL(source, decoy)));
    update(exec, graph_of(&COPY_KERNEL(from, to)));
    CHECK(cuGraphLaunch(exec, stream));
}

static void kernel_node_update(CUdeviceptr from, CUdeviceptr to, CUstream stream) {
    CUgraph graph = graph_of(&COPY_KERNEL(source, decoy));
    CUgraphExec exec = instantiate(graph);
    CHECK(cuGraphExecKernelNodeSetParams_v2(exec, only_node(graph), &COPY_KERNEL(from, to)));
    CHECK(cuGraphLaunch(exec, stream));
}

static void any_node_update(CUdeviceptr from, CUdeviceptr to, CUstream stream) {
    CUgraph graph = graph_of(&COPY_KERNEL(source, decoy));
    CUgraphExec exec = instantiate(graph);
    CUgraphNodeParams params = {CU_GRAPH_NODE_TYPE_KERNEL, .kernel = COPY_KERNEL(from, to)};
    CHECK(cuGraphExecNodeSetParams(exec, only_node(graph), &params));
    CHECK(cuGraphLaunch(exec, stream));
}

static CUgraph parent_of(CUgraph child) {
    CUgraph graph = new_graph();
    CHECK(cuGraphAddChildGraphNode(&(CUgraphNode){0}, graph, NULL, 0, child));
    return graph;
}

static void grandchild(CUdeviceptr from, CUdeviceptr to, CUstream stream) {
    CUgraph graph = parent_of(parent_of(graph_of(&COPY_KERNEL(from, to))));
    CHECK(cuGraphLaunch(instantiate(graph), stream));
}

static void child_update(CUdeviceptr from, CUdeviceptr to, CUstream stream) {
    CUgraph graph = parent_of(graph_of(&COPY_KERNEL(source, decoy)));
    CUgraph child = graph_of(&COPY_KERNEL(from, to));
    CUgraphExec exec = instantiate(graph);
    CHECK(cuGraphExecChildGraphNodeSetParams(exec, only_node(graph), child));
    CHECK(cuGraphLaunch(exec, stream));
}

#define COPY(from, to)                                                                             \
    (&(CUDA_MEMCPY3D){{.memoryType = CU_MEMORYTYPE_DEVICE, .device = from},                        \
                      {.memoryType = CU_MEMORYTYPE_DEVICE, .device = to},                          \
                      BYTES, 1, 1})

static void copy_node(CUdeviceptr from, CUdeviceptr to, CUstream stream) {
    CUgraph graph = new_graph();
    CHECK(cuGraphAddMemcpyNode(&(CUgraphNode){0}, graph, NULL, 0, COPY(from, to), context));
    CHECK(cuGraphLaunch(instantiate(graph), stream));
}

static void copy_node_update(CUdeviceptr from, CUdeviceptr to, CUstream stream) {
    CUgraph graph = new_graph();
    CUgraphNode node;
    CHECK(cuGraphAddMemcpyNode(&node, graph, NULL, 0, COPY(source, decoy), context));
    CUgraphExec exec = instantiate(graph);
    CHECK(cuGraphExecMemcpyNodeSetParams(exec, node, COPY(from, to), context));
    CHECK(cuGraphLaunch(exec, stream));
}

#define MEMSET(to) (&(CUDA_MEMSET_NODE_PARAMS){to, 0, PATTERN, 4, WORDS, 1})

// A memset has one end, so these three write the block whichever end it is.
static void memset_node(CUdeviceptr from, CUdeviceptr to, CUstream stream) {
    CUgraph graph = new_graph();
    CHECK(cuGraphAddMemsetNode(&(CUgraphNode){0}, graph, NULL, 0, MEMSET(block), context));
    CHECK(cuGraphLaunch(instantiate(graph), stream));
}

static void memset_node_update(CUdeviceptr from, CUdeviceptr to, CUstream stream) {
    CUgraph graph = new_graph();
    CUgraphNode node;
    CHECK(cuGraphAddMemsetNode(&node, graph, NULL, 0, MEMSET(decoy), context));
    CUgraphExec exec = instantiate(graph);
    CHECK(cuGraphExecMemsetNodeSetParams(exec, node, MEMSET(block), context));
    CHECK(cuGraphLaunch(exec, stream));
}

static void eager_memset(CUdeviceptr from, CUdeviceptr to, CUstream stream) {
    CHECK(cuMemsetD32Async(block, PATTERN, WORDS, stream));
}

static void eager_copy(CUdeviceptr from, CUdeviceptr to, CUstream stream) {
    CHECK(cuMemcpyAsync(to, from, BYTES, stream));
}

static void eager_kernel(CUdeviceptr from, CUdeviceptr to, CUstream stream) {
    launch(&COPY_KERNEL(from, to), stream);
}

static void eager_configured(CUdeviceptr from, CUdeviceptr to, CUstream stream) {
    CUlaunchConfig config = {{1, 1, 1}, {WORDS, 1, 1}, .stream = stream};
    CHECK(cuLaunchKernelEx(&config, gw_copy, COPY_KERNEL(from, to).kernelParams, NULL));
}

#define PACKED_KERNEL(from, to)                                                                    \
    ((CUDA_KERNEL_NODE_PARAMS){gw_copy, {1, 1, 1}, {WORDS, 1, 1},                                  \
                               .extra = (void *[]){CU_LAUNCH_PARAM_BUFFER_POINTER,                 \
                                                   (uint64_t[]){from, to, WORDS},                  \
                                                   CU_LAUNCH_PARAM_BUFFER_SIZE, &(size_t){20},     \
                                                   CU_LAUNCH_PARAM_END}})

static void extra(CUdeviceptr from, CUdeviceptr to, CUstream stream) {
    CHECK(cuGraphLaunch(instantiate(graph_of(&PACKED_KERNEL(from, to))), stream));
}

static void eager_extra(CUdeviceptr from, CUdeviceptr to, CUstream stream) {
    launch(&PACKED_KERNEL(from, to), stream);
}

#define STRUCT_KERNEL(pointer)                                                                     \
    ((CUDA_KERNEL_NODE_PARAMS){takes_struct, {1, 1, 1}, {1, 1, 1},                                 \
                               .kernelParams = (void *[]){(uint64_t[]){7, 7, pointer}}})

static void in_struct(CUdeviceptr from, CUdeviceptr to, CUstream stream) {
    CHECK(cuGraphLaunch(instantiate(graph_of(&STRUCT_KERNEL(block))), stream));
}

static void eager_in_struct(CUdeviceptr from, CUdeviceptr to, CUstream stream) {
    launch(&STRUCT_KERNEL(block), stream);
}

// A launch in flight keeps the arguments that it was launched with.
static void updated_in_flight(CUdeviceptr from, CUdeviceptr to, CUstream stream) {
    CUgraphExec exec = instantiate(graph_of(&COPY_KERNEL(from, to)));
    CHECK(cuGraphLaunch(exec, stream));
    update(exec, graph_of(&COPY_KERNEL(source, decoy)));
}

static void destroyed_in_flight(CUdeviceptr from, CUdeviceptr to, CUstream stream) {
    CUgraph graph = graph_of(&COPY_KERNEL(from, to));
    CUgraphExec exec = instantiate(graph);
    CHECK(cuGraphDestroy(graph));
    CHECK(cuGraphLaunch(exec, stream));
    CHECK(cuGraphExecDestroy(exec));
}

static void launch_switched(CUgraph graph, bool enabled, CUstream stream) {
    CUgraphExec exec = instantiate(graph);
    CHECK(cuGraphNodeSetEnabled(exec, only_node(graph), false));
    CHECK(cuGraphNodeSetEnabled(exec, only_node(graph), enabled));
    CHECK(cuGraphLaunch(exec, stream));
}

static void enabled_again(CUdeviceptr from, CUdeviceptr to, CUstream stream) {
    launch_switched(graph_of(&COPY_KERNEL(from, to)), true, stream);
}

// The remaining cases do not use the block, and so need no order.
static void disabled(CUdeviceptr from, CUdeviceptr to, CUstream stream) {
    launch_switched(graph_of(&COPY_KERNEL(from, to)), false, stream);
}

static void updated_away(CUdeviceptr from, CUdeviceptr to, CUstream stream) {
    CUgraphExec exec = instantiate(graph_of(&COPY_KERNEL(from, to)));
    update(exec, graph_of(&COPY_KERNEL(source, decoy)));
    CHECK(cuGraphLaunch(exec, stream));
}

static void node_updated_away(CUdeviceptr from, CUdeviceptr to, CUstream stream) {
    CUgraph graph = graph_of(&COPY_KERNEL(from, to));
    CUgraphExec exec = instantiate(graph);
    CHECK(cuGraphExecKernelNodeSetParams_v2(exec, only_node(graph), &COPY_KERNEL(source, decoy)));
    CHECK(cuGraphLaunch(exec, stream));
}

static void update_refused(CUdeviceptr from, CUdeviceptr to, CUstream stream) {
    CUgraphExec exec = instantiate(graph_of(&COPY_KERNEL(source, decoy)));
    CUgraph other_shape = parent_of(graph_of(&COPY_KERNEL(from, to)));
    REQUIRE(cuGraphExecUpdate_v2(exec, other_shape, &(CUgraphExecUpdateResultInfo){0}) == 910);
    CHECK(cuGraphLaunch(exec, stream));
}

static void past_the_end(CUdeviceptr from, CUdeviceptr to, CUstream stream) {
    CHECK(cuGraphLaunch(instantiate(graph_of(&STRUCT_KERNEL(block + BLOCK_BYTES))), stream));
}

#define CASE(name) {#name, name}

static const struct {
    const char *name;
    Use *use;
    size_t offset;
} CASES[] = {
    {"interior_pointer", by_graph, BLOCK_BYTES - BYTES},
    CASE(captured),
    CASE(graph_update),
    CASE(kernel_node_update),
    CASE(any_node_update),
    CASE(grandchild),
    CASE(child_update),
    CASE(copy_node),
    CASE(copy_node_update),
    CASE(memset_node),
    CASE(memset_node_update),
    CASE(eager_memset),
    CASE(eager_copy),
    CASE(eager_kernel),
    CASE(eager_configured),
    CASE(extra),
    CASE(eager_extra),
    CASE(in_struct),
    CASE(eager_in_struct),
    CASE(updated_in_flight),
    CASE(destroyed_in_flight),
    CASE(enabled_again),
    CASE(disabled),
    CASE(updated_away),
    CASE(node_updated_away),
    CASE(update_refused),
    CASE(past_the_end),
};

int main(int argc, char **argv) {
    begin_pair(argc, argv);
    decoy = filled(0);
    size_t i = 0;
    while (strcmp(CASES[i].name, argv[1])) REQUIRE(++i < sizeof CASES / sizeof *CASES);
    offset = CASES[i].offset;
    earlier(CASES[i].use);
    if (ordered) link_streams(a, b);
    later(CASES[i].use);
    tell(ends_right(result));
    return 0;
}

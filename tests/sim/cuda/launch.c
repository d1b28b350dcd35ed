// The driver's modules, launches and graphs.
#include "sim/cuda/cuda.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_SHARED_LIMIT = 48 << 10, MAX_GRID_YZ = 65535 };

// A module has one function, and one handle stands for both.
typedef struct module {
    const sim_kernel *kernel;
    cv_gpu_context context;
    int shared_limit;
} module;

typedef struct executable {
    sim_graph graph;
    sim_position last_run;
} executable;

cv_gpu_result cuModuleLoadData(cv_gpu_module *handle, const void *image) {
    ENTER(UNSAFE);
    const sim_kernel *kernel = sim_load(image);
    REQUIRE(kernel, INVALID_IMAGE);
    REQUIRE(strcmp(kernel->architecture, simulated_target()->architecture) == 0, NO_BINARY_FOR_GPU);
    REQUIRE(sim_second_argument(kernel) + kernel->argument_bytes[1] <= SIM_ARGUMENT_BYTES, INVALID_IMAGE);
    module *m = sim_zeroed(sizeof *m);
    *m = (module){kernel, current_context(), DEFAULT_SHARED_LIMIT};
    *handle = m;
    count_objects(1);
    return CV_GPU_SUCCESS;
}

cv_gpu_result cuModuleUnload(cv_gpu_module handle) {
    ENTER(UNSAFE | RELEASE);
    free(handle);
    count_objects(-1);
    return CV_GPU_SUCCESS;
}

cv_gpu_result cuModuleGetFunction(cv_gpu_function *function, cv_gpu_module handle, const char *name) {
    ENTER(CONTEXT);
    REQUIRE(strcmp(((module *)handle)->kernel->name, name) == 0, NOT_FOUND);
    *function = handle;
    return CV_GPU_SUCCESS;
}

cv_gpu_result cuFuncSetAttribute(cv_gpu_function function, cv_gpu_function_attribute attribute, int value) {
    ENTER(CONTEXT);
    if (attribute == CV_GPU_FUNCTION_CARVEOUT) return value >= -1 && value <= 100 ? 0 : CV_GPU_INVALID_VALUE;
    REQUIRE(attribute == CV_GPU_FUNCTION_SHARED_LIMIT && value >= 0, CV_GPU_INVALID_VALUE);
    REQUIRE(value <= simulated_target()->shared_bytes_per_block, CV_GPU_INVALID_VALUE);
    ((module *)function)->shared_limit = value;
    return CV_GPU_SUCCESS;
}

static cv_gpu_result describe(const module *m, const cv_gpu_geometry *g, void **arguments, sim_work *launch) {
    REQUIRE(m && m->context == current_context(), INVALID_HANDLE);
    REQUIRE(g->block[1] == 1 && g->block[2] == 1, NOT_SUPPORTED);
    const sim_kernel *kernel = m->kernel;
    if (!g->grid[0] || g->grid[0] > INT32_MAX || !g->grid[1] || g->grid[1] > MAX_GRID_YZ || !g->grid[2] ||
        g->grid[2] > MAX_GRID_YZ || !g->block[0] || g->block[0] > (unsigned)kernel->most_threads ||
        g->shared_bytes > (unsigned)m->shared_limit) {
        fprintf(stderr, "simulated GPU: kernel %s, for up to %d threads, got %u x %u x %u blocks of %u and %u bytes\n",
                kernel->name, kernel->most_threads, g->grid[0], g->grid[1], g->grid[2], g->block[0], g->shared_bytes);
        return CV_GPU_INVALID_VALUE;
    }
    REQUIRE(arguments && arguments[0] && arguments[1], CV_GPU_INVALID_VALUE);
    *launch = (sim_work){.kind = SIM_LAUNCH,
                         .kernel = kernel,
                         .grid = {(int)g->grid[0], (int)g->grid[1], (int)g->grid[2]},
                         .threads = (int)g->block[0],
                         .shared_bytes = (int)g->shared_bytes};
    memcpy(launch->arguments, arguments[0], kernel->argument_bytes[0]);
    memcpy(launch->arguments + sim_second_argument(kernel), arguments[1], kernel->argument_bytes[1]);
    return CV_GPU_SUCCESS;
}

cv_gpu_result cuLaunchKernelEx(const cv_gpu_launch_config *config, cv_gpu_function function, void **arguments,
                               void **extra) {
    ENTER(CONTEXT);
    REQUIRE(!extra && config->attribute_count <= 1, NOT_SUPPORTED);
    bool early = config->attribute_count && config->attributes->value;
    REQUIRE(!early || (config->attributes->id == CV_GPU_LAUNCH_OVERLAPS && simulated_target()->has_dependent_launch),
            NOT_SUPPORTED);
    sim_work launch;
    cv_gpu_result result = describe(function, &config->geometry, arguments, &launch);
    return result ? result : submit(config->stream, &launch, early, NULL);
}

// A node's handle is its number, counted from 1.
static int number_of(cv_gpu_node node) { return (int)(uintptr_t)node - 1; }
static cv_gpu_node handle_of(int n) { return (cv_gpu_node)(uintptr_t)(n + 1); } // NOLINT(performance-no-int-to-ptr)

static cv_gpu_result add_edge(sim_graph *graph, cv_gpu_node from, cv_gpu_node to, bool early) {
    sim_edge edge = {number_of(from), number_of(to), early};
    REQUIRE(edge.from >= 0 && edge.from < edge.to && edge.to < graph->node_count, CV_GPU_INVALID_VALUE);
    return sim_graph_add_edge(graph, edge) ? CV_GPU_SUCCESS : CV_GPU_INVALID_VALUE;
}

cv_gpu_result cuGraphCreate(cv_gpu_graph *graph, unsigned flags) {
    ENTER(NOTHING);
    REQUIRE(!flags, CV_GPU_INVALID_VALUE);
    *graph = sim_zeroed(sizeof(sim_graph));
    count_objects(1);
    return CV_GPU_SUCCESS;
}

cv_gpu_result cuGraphDestroy(cv_gpu_graph graph) {
    ENTER(RELEASE);
    sim_graph_clear(graph);
    free(graph);
    count_objects(-1);
    return CV_GPU_SUCCESS;
}

cv_gpu_result cuGraphAddKernelNode_v2(cv_gpu_node *node, cv_gpu_graph graph, const cv_gpu_node *parents, size_t count,
                                      const cv_gpu_kernel_node *kernel) {
    ENTER(CONTEXT);
    sim_work launch;
    cv_gpu_result result = describe(kernel->function, &kernel->geometry, kernel->arguments, &launch);
    if (!result) *node = handle_of(sim_graph_add_node(graph, &launch));
    for (size_t i = 0; i < count && !result; i++) result = add_edge(graph, parents[i], *node, false);
    return result;
}

// The child's nodes are copied between two that do nothing, and the second of those stands for them all.
cv_gpu_result cuGraphAddChildGraphNode(cv_gpu_node *node, cv_gpu_graph graph, const cv_gpu_node *parents, size_t count,
                                       cv_gpu_graph inner) {
    ENTER(CONTEXT);
    const sim_graph *child = inner;
    const sim_work nothing = {.kind = SIM_CALL};
    const int start = sim_graph_add_node(graph, &nothing);
    for (int i = 0; i < child->node_count; i++)
        sim_graph_add_edge(graph, (sim_edge){start, sim_graph_add_node(graph, &child->nodes[i]), false});
    for (const sim_edge *e = child->edges; e < child->edges + child->edge_count; e++)
        sim_graph_add_edge(graph, (sim_edge){start + 1 + e->from, start + 1 + e->to, e->early});
    const int end = sim_graph_add_node(graph, &nothing);
    for (int i = start; i < end; i++) sim_graph_add_edge(graph, (sim_edge){i, end, false});
    *node = handle_of(end);
    cv_gpu_result result = CV_GPU_SUCCESS;
    for (size_t i = 0; i < count && !result; i++) result = add_edge(graph, parents[i], handle_of(start), false);
    return result;
}

cv_gpu_result sim_queue_call(void (*call)(const void *), const void *arguments, size_t bytes, cv_gpu_stream stream) {
    ENTER(CONTEXT);
    sim_work work = {.kind = SIM_CALL, .call = call};
    memcpy(work.arguments, arguments, bytes);
    return submit(stream, &work, false, NULL);
}

cv_gpu_result cuGraphAddDependencies_v2(cv_gpu_graph graph, const cv_gpu_node *from, const cv_gpu_node *to,
                                        const cv_gpu_edge *edges, size_t count) {
    ENTER(NOTHING);
    cv_gpu_result result = CV_GPU_SUCCESS;
    for (size_t i = 0; i < count && !result; i++) {
        const cv_gpu_edge early = {.from_port = CV_GPU_PORT_PROGRAMMATIC, .type = CV_GPU_EDGE_PROGRAMMATIC};
        REQUIRE(!edges || (memcmp(&edges[i], &early, sizeof early) == 0 && simulated_target()->has_dependent_launch),
                NOT_SUPPORTED);
        result = add_edge(graph, from[i], to[i], edges != NULL);
    }
    return result;
}

cv_gpu_result cuGraphInstantiateWithFlags(cv_gpu_executable *handle, cv_gpu_graph graph, unsigned long long flags) {
    ENTER(UNSAFE);
    REQUIRE(!flags, NOT_SUPPORTED);
    executable *e = sim_zeroed(sizeof *e);
    e->graph = sim_graph_copy(graph);
    *handle = e;
    count_objects(1);
    return CV_GPU_SUCCESS;
}

cv_gpu_result cuGraphUpload(cv_gpu_executable handle, cv_gpu_stream stream) {
    ENTER(CONTEXT);
    return submit_graph(stream, &(sim_graph){0}, &((executable *)handle)->last_run);
}

cv_gpu_result cuGraphExecKernelNodeSetParams_v2(cv_gpu_executable handle, cv_gpu_node node,
                                                const cv_gpu_kernel_node *kernel) {
    ENTER(CONTEXT);
    sim_graph *graph = &((executable *)handle)->graph;
    REQUIRE(number_of(node) >= 0 && number_of(node) < graph->node_count, CV_GPU_INVALID_VALUE);
    return describe(kernel->function, &kernel->geometry, kernel->arguments, &graph->nodes[number_of(node)]);
}

cv_gpu_result cuGraphLaunch(cv_gpu_executable handle, cv_gpu_stream stream) {
    ENTER(CONTEXT);
    executable *e = handle;
    return submit_graph(stream, &e->graph, &e->last_run);
}

cv_gpu_result cuGraphExecDestroy(cv_gpu_executable handle) {
    ENTER(RELEASE);
    sim_graph_clear(&((executable *)handle)->graph);
    free(handle);
    count_objects(-1);
    return CV_GPU_SUCCESS;
}

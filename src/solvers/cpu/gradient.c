// The gradient of any convolution's weights; see kernels/cpu/gradient.c.
#include "solvers/cpu/cost.h"

enum { THREADS, VECTORS, SHARES }; // a configuration's numbers

// A task's sums and gathered inputs stay in the cache up to these sizes. Larger ones gather less often.
enum { MOST_ROWS = 192, MOST_OUTPUTS = 256 };

static cv_cpu_gradient describe(const cv_problem *problem) {
    const cv_node *node = cv_problem_node(problem, 0);
    const cv_tensor *x = &cv_node_input(problem->graph, node, 0)->tensor,
                    *dy = &cv_node_input(problem->graph, node, 1)->tensor,
                    *dw = &cv_node_output(problem->graph, node, 0)->tensor;
    bool depthwise = node->op.conv.groups == x->dims[1] && node->op.conv.groups == dy->dims[1];
    int64_t groups = depthwise ? 1 : node->op.conv.groups;
    cv_cpu_gradient g = {.x = cv_cpu_view_of(node, x),
                         .dy = cv_cpu_view_of(node, dy),
                         .dw = cv_cpu_view_of(node, dw),
                         .layer = {.kind = depthwise ? CV_CPU_DEPTHWISE : CV_CPU_DENSE,
                                   .groups = groups,
                                   .inputs = dw->dims[1],
                                   .outputs = dw->dims[0] / groups,
                                   .epilogue.operand_count = node->input_count - 1},
                         .rows = cv_tensor_elements(dw) / dw->dims[0],
                         .pixels = cv_tensor_elements(dy) / dy->dims[1]};
    const cv_window *window = &node->op.conv.window;
    for (int i = 0, axis = x->rank - 5; i < 3; i++, axis++)
        g.layer.slides[i] = axis < 0 ? (cv_cpu_slide){.inputs = 1, .outputs = 1, .taps = 1, .stride = 1}
                                     : (cv_cpu_slide){.inputs = x->dims[2 + axis],
                                                      .outputs = dy->dims[2 + axis],
                                                      .taps = window->taps[axis],
                                                      .stride = window->strides[axis],
                                                      .dilation = window->dilations[axis],
                                                      .pad = window->pads_before[axis]};
    if (node->op.formula) g.layer.epilogue.formula = *node->op.formula;
    for (int i = 2; i < node->input_count; i++)
        g.layer.epilogue.operands[i - 1] = cv_cpu_view_of(node, &cv_node_input(problem->graph, node, i)->tensor);
    return g;
}

static int64_t count_tasks(const cv_cpu_gradient *g) {
    return g->shares * g->layer.groups * g->panel_parts * g->row_parts;
}

static int64_t count_sums(const cv_cpu_gradient *g) { return g->shares * g->layer.groups * g->rows * g->layer.outputs; }

// Threads that the shares leave idle take fewer rows each, or in a depthwise layer fewer panels.
static void configure(const cv_problem *problem, const int *numbers, cv_cpu_gradient *g) {
    cv_cpu_layer *layer = &g->layer;
    bool is_dense = layer->kind == CV_CPU_DENSE;
    layer->panel = cv_cpu_panel_for(cv_cpu_kernels_of(problem), layer->outputs, numbers[VECTORS]);
    int64_t panels = cv_divide_up(layer->outputs, layer->panel);
    g->shares = numbers[SHARES];
    g->panel_parts = cv_divide_up(panels, MOST_OUTPUTS / layer->panel);
    g->row_parts = cv_divide_up(g->rows, MOST_ROWS);
    int64_t *parts = is_dense ? &g->row_parts : &g->panel_parts;
    while (count_tasks(g) % numbers[THREADS] && count_tasks(g) < 8 * (int64_t)numbers[THREADS] &&
           *parts < (is_dense ? g->rows : panels))
        ++*parts;
    int64_t rows = cv_divide_up(g->rows, g->row_parts);
    bool has_planes = g->x.channel_step != 1;
    g->x_step = cv_cpu_spread(has_planes ? CV_CPU_GRADIENT_PIXELS : rows);
    int64_t x_floats =
        is_dense ? g->x_step * (has_planes ? rows : CV_CPU_GRADIENT_PIXELS) : CV_CPU_GRADIENT_PIXELS * layer->panel;
    g->scratch.slot_floats = CV_CPU_GRADIENT_PIXELS * layer->panel + x_floats;
}

static double estimate(const cv_problem *problem, const cv_cpu_gradient *g, int threads) {
    const cv_cpu_kernels *kernels = cv_cpu_kernels_of(problem);
    const cv_cpu_layer *layer = &g->layer;
    const double cycles_per_copy = 3; // of a vector
    int64_t outputs = cv_divide_up(layer->outputs, g->panel_parts);
    double rows = (double)cv_divide_up(g->rows, g->row_parts), pixels = (double)cv_divide_up(g->pixels, g->shares);
    double vectors = (double)cv_divide_up(outputs, kernels->lanes), sums = (double)count_sums(g) / threads;
    double cycles = layer->kind == CV_CPU_DENSE ? cv_cpu_product_cycles(kernels, rows, outputs, layer->panel, pixels) +
                                                      cycles_per_copy * pixels * (vectors + rows / kernels->lanes)
                                                : (cycles_per_copy + 1) * pixels * vectors * (rows + 1);
    cv_cpu_load load = {.cycles = cycles * (double)cv_divide_up(count_tasks(g), threads) + sums / (double)g->shares,
                        .foreign_bytes = 2 * sums * sizeof(float)};
    return cv_cpu_load_microseconds(problem, &load, threads);
}

static convoy_status list_configs(const cv_problem *problem, cv_config_list *configs) {
    if (cv_problem_node(problem, 0)->op.kind != CV_OP_CONV_WEIGHTS) return CONVOY_OK;
    cv_cpu_gradient g = describe(problem);
    const cv_cpu_kernels *kernels = cv_cpu_kernels_of(problem);
    int threads = cv_cpu_threads_for(problem, cv_cpu_layer_microseconds(problem));
    for (int shares = 1; shares <= threads && shares <= g.pixels; shares++) {
        if (threads % shares) continue;
        for (int vectors = 2; vectors <= CV_CPU_MAX_VECTORS && kernels->tile_pixels[vectors]; vectors++) {
            cv_config config = {.numbers = {threads, vectors, shares}};
            configure(problem, config.numbers, &g);
            config.microseconds = estimate(problem, &g, threads);
            if (vectors == 2 || g.layer.panel == (int64_t)vectors * kernels->lanes) CV_TRY(CV_APPEND(configs, config));
        }
    }
    return CONVOY_OK;
}

static convoy_status write_recipe(const cv_problem *problem, const cv_config *config, cv_recipe *recipe) {
    const cv_node *node = cv_problem_node(problem, 0);
    const cv_cpu_kernels *kernels = cv_cpu_kernels_of(problem);
    cv_cpu_gradient g = describe(problem);
    configure(problem, config->numbers, &g);
    int threads = (int)cv_smaller(config->numbers[THREADS], count_tasks(&g));
    cv_argument sums;
    CV_TRY(cv_cpu_add_workspace(recipe, count_sums(&g), &sums));

    cv_cpu_arguments arguments = {0};
    g.sums_pointer = cv_cpu_pass(&arguments, sums);
    g.x.pointer = cv_cpu_pass(&arguments, cv_reads(node->inputs[0]));
    g.dy.pointer = cv_cpu_pass(&arguments, cv_reads(node->inputs[1]));
    cv_cpu_launch launch = {kernels->gradient, &g, sizeof g, count_tasks(&g), threads};
    CV_TRY(cv_cpu_add_launch_with_scratch(recipe, launch, &arguments, &g.scratch));

    arguments = (cv_cpu_arguments){0};
    g.sums_pointer = cv_cpu_pass(&arguments, sums);
    g.dw.pointer = cv_cpu_pass(&arguments, cv_writes(cv_reads(node->outputs[0])));
    for (int i = 2; i < node->input_count; i++)
        g.layer.epilogue.operands[i - 1].pointer = cv_cpu_pass(&arguments, cv_reads(node->inputs[i]));
    int64_t tasks = g.layer.groups * cv_divide_up(g.layer.inputs, kernels->lanes);
    return cv_cpu_add_launch(recipe, (cv_cpu_launch){kernels->gradient_finish, &g, sizeof g, tasks, threads},
                             &arguments);
}

const cv_solver cv_solver_cpu_gradient = {
    .name = "cpu_gradient", .list_configs = list_configs, .write_recipe = write_recipe};

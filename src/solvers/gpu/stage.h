// Presents a node to the channels-last kernels as a cv_stage: a two-dimensional window and a formula.
#pragma once

#include "kernels/gpu/conv_sizes.h"
#include "solvers/gpu/source.h"

typedef struct cv_staged_node {
    const cv_graph *graph;
    const cv_node *node;
    cv_stage sizes;
    int window;        // CV_WINDOW_WEIGHTED for every convolution
    int first_operand; // the node's input that is operand 1 of its formula
    bool is_plain;     // it is not transposed, and its weights and bias, if any, are constants
    bool swapped;      // rows and columns have changed places
} cv_staged_node;

// Takes convolutions, pools and pointwise nodes of rank 4, all of floats and with 32-bit offsets.
bool cv_stage_describe(const cv_graph *graph, const cv_node *node, cv_staged_node *stage);

// The same for a weight gradient, as cv_gradient_sizes has it.
bool cv_stage_describe_gradient(const cv_graph *graph, const cv_node *node, cv_staged_node *stage, cv_steps *dy);

static inline int cv_stage_parts(const cv_stage *s) { return s->groups * s->spread_y * s->spread_x; }

// Whether a thread can hold the window's inputs and weights.
static inline bool cv_stage_window_fits(const cv_stage *s) {
    return s->taps_y * s->taps_x <= 49 && s->dilation_y <= 64 && s->dilation_x <= 64 && s->stride_y <= 16 &&
           s->stride_x <= 16;
}

static inline bool cv_stage_is_depthwise(const cv_staged_node *stage) {
    return stage->sizes.channels == 1 && stage->sizes.out_channels == 1;
}

// How many input pixels the windows of rows x columns neighbouring outputs read.
int cv_stage_loads(const cv_stage *s, int rows, int columns);

// These describe the same computation in other ways.
void cv_stage_swap_axes(cv_staged_node *stage);
// Along an axis with one tap, makes the stride a part of the input's step.
void cv_stage_absorb_strides(cv_staged_node *stage);
// Makes all pixels one row. Fails, changing nothing, unless the window is one pixel and every tensor's steps allow it.
bool cv_stage_flatten(cv_staged_node *stage);
// Folds a flattened stage into rows of 8.
void cv_stage_fold(cv_staged_node *stage);

// How many of a value's channels one aligned access reaches, when runs start at multiples of `period` channels or, if
// that is 0, only at channel 0.
int cv_stage_alignment(const cv_graph *graph, const cv_value *value, int period);

// Each of these sets a launch's arguments and the definitions that go with them.
void cv_stage_bind_input(const cv_staged_node *stage, int period, cv_recipe_launch *launch);  // X_ACCESS
void cv_stage_bind_output(const cv_staged_node *stage, int period, cv_recipe_launch *launch); // Y_ACCESS
// What CV_DECLARE_FORMULA needs, under the prefix EPILOGUE_ or FUSED_.
void cv_stage_bind_formula(const cv_staged_node *stage, bool is_fused, int period, cv_recipe_launch *launch);
void cv_stage_define_window(const cv_staged_node *stage, const char *name, cv_recipe_launch *launch);

void cv_stage_define_access(const cv_graph *graph, const char *name, int value, int period, cv_recipe_launch *launch);
// HAS_CONSTANT_WEIGHTS, and the bias.
void cv_stage_bind_weights(const cv_staged_node *stage, cv_argument weights, cv_recipe_launch *launch);

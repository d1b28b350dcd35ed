// The sizes and pointers of the channels-last convolution kernels, shared with their solvers (C and CUDA C).
#pragma once

enum { CV_STAGE_OPERANDS = 5 };

enum {
    CV_AT_X,
    CV_AT_Y,
    CV_AT_WEIGHTS,
    CV_AT_BIAS,
    CV_AT_OPERANDS,
    CV_AT_FUSED_WEIGHTS = CV_AT_OPERANDS + CV_STAGE_OPERANDS,
    CV_AT_FUSED_OPERANDS,
};

// What a window does with each channel on its own. A pointwise node is the mean of a 1 x 1 window.
enum { CV_WINDOW_WEIGHTED, CV_WINDOW_MAXIMUM, CV_WINDOW_MEAN };

// The bits of the two infinities, as bounds.
#define CV_NO_FLOOR 0xff800000U
#define CV_NO_CEILING 0x7f800000U

typedef struct cv_steps {
    int image, row, column, channel;
} cv_steps;

// One two-dimensional window operation, followed by a formula.
typedef struct cv_stage {
    int images, height, width, out_height, out_width;
    int groups, channels, out_channels; // channels are counted within one group
    int taps_y, taps_x, stride_y, stride_x, dilation_y, dilation_x, pad_y, pad_x;
    int folded_pixels; // if not 0, the image is a list of this many pixels folded into rows, of which the last is short
    cv_steps x, y, operands[CV_STAGE_OPERANDS];
} cv_stage;

// A convolution, and the stage that computes its input or takes its output within the same kernel.
typedef struct cv_stage_pair {
    cv_stage conv, fused;
} cv_stage_pair;

// A convolution node as the vendors' libraries know it.
#pragma once

#include "device/vendor.h"
#include "solvers/solver.h"

// Describes the node's sums, without its bias and epilogue. Gives false if a library cannot be asked for them.
bool cv_vendor_describe(const cv_problem *problem, cv_vendor_conv *conv);

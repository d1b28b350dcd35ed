// How far a result is from the reference's.
#pragma once

#include "graph/reference.h"

// The relative L2 error between two dense arrays of one shape, whose types may differ. Where the reference falls along
// some axis into two parts of very different scale, as a detector's boxes and scores do, it is the worst of the whole
// and the parts. A NaN or an infinity that is not in both gives infinity.
convoy_status cv_relative_error(const cv_array *result, const cv_array *reference, double *error);

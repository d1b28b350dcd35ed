// Runs a plan on a device. An executor owns an arena and a replay, and serves one run at a time.
#pragma once

#include "plan/plan.h"
#include "plan/weights.h"

typedef struct cv_executor cv_executor;

// Loads the plan's kernels and adds what it lacks to `weights`, so that a run never allocates or compiles.
convoy_status cv_executor_create(const cv_plan *plan, cv_device *device, cv_weights *weights, cv_executor **executor);
void cv_executor_destroy(cv_executor *executor);

convoy_status cv_executor_enqueue(cv_executor *executor, const void *const *inputs, void *const *outputs,
                                  convoy_stream stream);

// Both of these run on made-up inputs of their own, warm up first, and spend about `seconds`.
// The median time of a run among runs queued back to back.
convoy_status cv_executor_time(cv_executor *executor, double seconds, double *microseconds);
// For a plan on one stream: each recipe's median time within the network, from the launches' clocks.
convoy_status cv_executor_profile(cv_executor *executor, double seconds, double *microseconds);

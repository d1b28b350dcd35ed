#pragma once

#include "binding.h"

// Runs a model and gives the list of its outputs. `inputs` is a tuple of them all, in the model's order. `outputs` is
// None, or such a tuple of where to write them, with None for each that is to be allocated.
PyObject *run_model(convoy_model *model, PyObject *inputs, PyObject *outputs);

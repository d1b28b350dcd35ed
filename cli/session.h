// One model on its way to a run. The calls come in the order below, and session_close follows whatever fails.
#pragma once

#include "options.h"

typedef struct session {
    settings given;
    convoy_model *model;
    convoy_device_info device;
    convoy_shape *shapes; // of the inputs
    convoy_plan *plan;
    convoy_signature signature; // the model's, and then the plan's
    double build_seconds;       // spent loading and planning
    convoy_tensor_info *fitted; // the outputs, as the signature gives them after a run
    host_tensor *inputs, *outputs;
    const void **input_data; // of those tensors, as the library takes it
    void **output_data;
} session;

// Loads the model that `given` names.
bool session_open(session *self);
bool session_load_inputs(session *self, bool invent_missing);
// Also says which device was chosen, if the choice was left open.
bool session_plan(session *self);
bool session_create_outputs(session *self);
// Cuts the outputs down to what the last run left in them, for those whose size depends on the data.
bool session_fit_outputs(session *self, convoy_context *context);
// Writes the outputs if --output asks for it.
bool session_write_outputs(const session *self);
void session_close(session *self);

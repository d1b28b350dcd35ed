// The calling thread's current device, and guards.
#include "device/gpu/gpu.h"

static _Thread_local convoy_device current_device;

convoy_device convoy_device_current(void) { return current_device; }

convoy_status convoy_device_set_current(convoy_device device) {
    return convoy_device_guard_set(&(convoy_device_guard){0}, device);
}

convoy_status convoy_device_guard_set(convoy_device_guard *guard, convoy_device device) {
    CV_REQUIRE(guard);
    cv_device *opened;
    CV_TRY(cv_device_open(device, &opened));
    if (opened->target.is_gpu) {
        void *before;
        CV_TRY(cv_gpu_swap_context(opened, &before));
        const int vendor = opened->name.kind == CONVOY_DEVICE_HIP;
        if (!guard->changed_context[vendor]) guard->original_context[vendor] = before;
        guard->changed_context[vendor] = true;
    }
    if (!guard->is_set) guard->original = current_device;
    guard->is_set = true;
    guard->current = current_device = cv_device_name_for(opened, device);
    return CONVOY_OK;
}

void convoy_device_guard_restore(convoy_device_guard *guard) {
    if (!guard || !guard->is_set) return;
    for (int vendor = 0; vendor < 2; vendor++)
        if (guard->changed_context[vendor])
            cv_gpu_restore_context(vendor ? CONVOY_DEVICE_HIP : CONVOY_DEVICE_CUDA, guard->original_context[vendor]);
    current_device = guard->original;
    *guard = (convoy_device_guard){0};
}

convoy_status convoy_stream_guard_set(convoy_stream_guard *guard, convoy_stream stream) {
    CV_REQUIRE(guard);
    bool was_set = guard->device.is_set;
    CV_TRY(convoy_device_guard_set(&guard->device, stream.device));
    if (was_set) CV_TRY(convoy_stream_set_current(guard->original));
    guard->current = (convoy_stream){guard->device.current, stream.id};
    CV_TRY(convoy_stream_current(stream.device, &guard->original));
    return convoy_stream_set_current(stream);
}

void convoy_stream_guard_restore(convoy_stream_guard *guard) {
    if (!guard || !guard->device.is_set) return;
    convoy_stream_set_current(guard->original);
    convoy_device_guard_restore(&guard->device);
    *guard = (convoy_stream_guard){0};
}

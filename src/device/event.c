#include "device/backend.h"

#include <stdatomic.h>
#include <stdlib.h>

struct convoy_event {
    cv_device *device;
    void *native;
    bool timed;
    atomic_bool recorded;
};

convoy_status convoy_event_create(convoy_device device, bool timed, convoy_event **event) {
    CV_REQUIRE(event);
    *event = NULL;
    cv_device *opened;
    CV_TRY(cv_device_open(device, &opened));
    convoy_event *made = malloc(sizeof *made);
    if (!made) return CV_OUT_OF_MEMORY();
    *made = (convoy_event){.device = opened, .timed = timed};
    convoy_status status = opened->backend->event_create(opened, timed, &made->native);
    if (status == CONVOY_OK)
        *event = made;
    else
        free(made);
    return status;
}

void convoy_event_destroy(convoy_event *event) {
    if (event) event->device->backend->event_destroy(event->device, event->native);
    free(event);
}

convoy_status convoy_event_record(convoy_event *event, convoy_stream stream) {
    CV_REQUIRE(event);
    CV_TRY(cv_stream_require_device(stream, event->device, "the event"));
    CV_TRY(event->device->backend->event_record(event->device, event->native, convoy_stream_native(stream)));
    event->recorded = true;
    return CONVOY_OK;
}

convoy_status convoy_stream_wait_event(convoy_stream stream, convoy_event *event) {
    CV_REQUIRE(event);
    cv_device *device;
    CV_TRY(cv_device_open(stream.device, &device));
    // One GPU can wait for the event of another of its kind.
    if (device->name.kind != event->device->name.kind)
        return cv_stream_require_device(stream, event->device, "the event");
    return device->backend->stream_wait(device, convoy_stream_native(stream), event->native);
}

convoy_status convoy_event_query(convoy_event *event, bool *happened) {
    CV_REQUIRE(event);
    CV_REQUIRE(happened);
    return event->device->backend->event_query(event->device, event->native, happened);
}

convoy_status convoy_event_synchronize(convoy_event *event) {
    CV_REQUIRE(event);
    return event->device->backend->event_synchronize(event->device, event->native);
}

static convoy_status require_time(convoy_event *event, const char *which) {
    bool happened;
    CV_TRY(convoy_event_query(event, &happened));
    const char *fault = !event->timed      ? "was not created as timed"
                        : !event->recorded ? "was never recorded"
                        : !happened        ? "has not happened yet: synchronize it first"
                                           : NULL;
    return fault ? CV_FAIL(CONVOY_ERROR_INVALID_ARGUMENT, "the %s event %s", which, fault) : CONVOY_OK;
}

convoy_status convoy_event_elapsed(convoy_event *start, convoy_event *end, double *microseconds) {
    CV_REQUIRE(start);
    CV_REQUIRE(end);
    CV_REQUIRE(microseconds);
    if (start->device != end->device) return CV_FAIL(CONVOY_ERROR_INVALID_ARGUMENT, "the events are on two devices");
    CV_TRY(require_time(start, "start"));
    CV_TRY(require_time(end, "end"));
    return start->device->backend->event_elapsed(start->device, start->native, end->native, microseconds);
}

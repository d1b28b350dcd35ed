// Devices, streams and memory, the same on a GPU and on the CPU.
#ifndef CONVOY_DEVICE_H
#define CONVOY_DEVICE_H

#include <convoy/base.h>

typedef enum convoy_device_kind {
    CONVOY_DEVICE_AUTO, // the first GPU if the machine has one, else the CPU
    CONVOY_DEVICE_CPU,
    CONVOY_DEVICE_CUDA,
    CONVOY_DEVICE_HIP,
} convoy_device_kind;

typedef struct convoy_device {
    convoy_device_kind kind;
    int index;
} convoy_device;

typedef struct convoy_device_info {
    convoy_device device;
    char name[16];         // "cuda:0"
    char description[128]; // "NVIDIA H100 80GB HBM3"
    char architecture[32]; // "sm_90", "avx512"
    int processors;        // multiprocessors, or usable CPU threads
    int64_t memory_bytes;
} convoy_device_info;

// Reads "auto", "cpu", "cuda", "cuda:N", "hip" or "hip:N". It does not look for the device.
CONVOY_API convoy_status convoy_device_parse(const char *text, convoy_device *device);

// Counts the devices of one kind. With none usable it fails, and the message says why and what to install.
CONVOY_API convoy_status convoy_device_count(convoy_device_kind kind, int *count);

// Describes a device. For CONVOY_DEVICE_AUTO, `info->device` is the one chosen.
CONVOY_API convoy_status convoy_device_describe(convoy_device device, convoy_device_info *info);

// An ordered queue of work on one device. It is a small value: copy it freely and never destroy it.
typedef struct convoy_stream {
    convoy_device device;
    uint64_t id;
} convoy_stream;

// The calling thread's current stream on a device.
CONVOY_API convoy_status convoy_stream_current(convoy_device device, convoy_stream *stream);
CONVOY_API convoy_status convoy_stream_from_pool(convoy_device device, bool high_priority, convoy_stream *stream);
CONVOY_API convoy_status convoy_stream_synchronize(convoy_stream stream);

// A point in a stream's work.
typedef struct convoy_event convoy_event;

CONVOY_API convoy_status convoy_event_create(convoy_device device, bool timed, convoy_event **event);
CONVOY_API void convoy_event_destroy(convoy_event *event);
CONVOY_API convoy_status convoy_event_record(convoy_event *event, convoy_stream stream);
// Makes later work on `stream` wait for the event's latest record so far. The host does not wait.
CONVOY_API convoy_status convoy_stream_wait_event(convoy_stream stream, convoy_event *event);
CONVOY_API convoy_status convoy_event_synchronize(convoy_event *event);
// The time between two timed events that have both happened.
CONVOY_API convoy_status convoy_event_elapsed(convoy_event *start, convoy_event *end, double *microseconds);

// Device memory for use on `stream`, aligned to 256 bytes. It may be freed while that stream's work still uses it.
CONVOY_API convoy_status convoy_memory_allocate(convoy_stream stream, size_t bytes, void **memory);
CONVOY_API void convoy_memory_free(convoy_device device, void *memory);

// Queues a copy between any two of host and device memory.
CONVOY_API convoy_status convoy_memory_copy(convoy_stream stream, void *to, const void *from, size_t bytes);

#endif

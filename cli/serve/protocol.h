// The messages of Frigate's ZeroMQ detector: a JSON header, and for an upload or a frame the data after it.
#pragma once

#include "detect/decode.h"
#include "files/file.h"

#include <jansson.h>

enum { MODEL_NAME_BYTES = 201, REPLY_BOXES = 20, MOST_FRAME_BYTES = 64 << 20 };

#define STATUS_HEADER "{\"status_request\": true}" // Convoy's own, for health checks

typedef enum request_kind {
    REQUEST_UNKNOWN,
    REQUEST_CHECK,
    REQUEST_UPLOAD,
    REQUEST_FRAME,
    REQUEST_STATUS
} request_kind;

// Its data stays in the message.
typedef struct request {
    request_kind kind;
    char name[MODEL_NAME_BYTES]; // check and upload
    byte_span model;             // upload
    host_tensor frame;           // frame
    const detector_type *type;   // frame
} request;

// `count` may be more than the two parts that are given. A failure leaves `kind` as far as it could be told.
bool request_parse(const byte_span parts[2], int count, size_t upload_limit, request *result);

// Whether a model's name can be a file's name as it is: no path, and not one of the server's own hidden files.
bool model_name_check(const char *name);

// Every reply is one part.
typedef struct reply {
    size_t size;
    char bytes[4096];
} reply;

void reply_with_boxes(reply *self, const detection_list *found);
// The answer to a check or an upload that went well.
void reply_with_success(reply *self, request_kind kind);
void reply_with_failure(reply *self, request_kind kind, const char *message);

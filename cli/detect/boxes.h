// Shows detections to a person: as text, as JSON and on the picture. `labels` may be empty.
#pragma once

#include "detect/detections.h"
#include "files/labels.h"
#include "files/picture.h"

#include <jansson.h>

// Both give pixels of a picture of these sizes.
void boxes_print(const detection_list *found, const label_list *labels, int64_t width, int64_t height);
json_t *boxes_json(const detection_list *found, const label_list *labels, int64_t width, int64_t height);

void boxes_draw(const detection_list *found, const label_list *labels, const picture *canvas);

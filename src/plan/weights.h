// Constants and packings in device memory, each made once however many plans use it. Thread-safe.
#pragma once

#include "device/device.h"

typedef struct cv_weights cv_weights;

convoy_status cv_weights_create(cv_device *device, cv_weights **weights);
void cv_weights_destroy(cv_weights *weights);

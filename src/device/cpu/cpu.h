// The CPU as a device.
#pragma once

#include "device/backend.h"

convoy_status cv_cpu_open(cv_device **device);

// Fills in the target, identity, description and memory size.
convoy_status cv_cpu_describe(cv_device *device);

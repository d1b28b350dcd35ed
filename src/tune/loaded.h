// Chooses kernels so that a new shape need not wait for the compiler.
#pragma once

#include "tune/sites.h"

// Moves each kind's choice to its best configuration whose kernels are all loaded, and favours those kinds.
convoy_status cv_sites_cover_with_loaded(cv_sites *sites, cv_device *device, cv_cover *cover);

// Intel's matrix unit, AMX.
#pragma once

#include <stdbool.h>

bool cv_cpu_has_tiles(void);

// Asks Linux to let this process use the unit. That raises the least size of its signal stacks, so it is asked only
// when bfloat16 is to be multiplied.
bool cv_cpu_claim_tiles(void);

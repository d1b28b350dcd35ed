// Which card the stand-in for libcuda.so.1 is. The other files of this folder also lie under the stand-in for HIP.
#include "sim/sim.h"

#include <stdlib.h>

const char *sim_architecture(void) { return getenv("SIM_ARCHITECTURE") ?: "sm_90"; }

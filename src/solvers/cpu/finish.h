// Recognises the epilogues that the CPU kernels apply in registers.
#pragma once

#include "kernels/cpu/kernels.h"

// Gives false unless the finish does all that the formula does.
bool cv_cpu_finish_for(const cv_formula *formula, cv_cpu_finish *finish);

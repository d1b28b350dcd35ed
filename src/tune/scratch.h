#pragma once

#include "tune/tune.h"

// Lays out the scratch memory of all CPU launches alike, so that each thread finds its part where it left it, in its
// own cache. Taking lines back from another core's cache otherwise costs small networks a tenth of their time.
void cv_recipes_align_scratch(cv_recipe_list *recipes);

// The objects behind the public handles.
#pragma once

#include "conv/variants.h"

struct convoy_conv {
    cv_conv_setting setting;
    size_t workspace_limit;
    cv_conv_variants variants;
    char solver[]; // what the options point at
};

struct convoy_conv_filter {
    cv_conv_variants variants;
};

// Makes all zeros the current stream, and refuses a stream of another device.
convoy_status cv_conv_resolve_stream(const convoy_conv *conv, convoy_stream *stream);

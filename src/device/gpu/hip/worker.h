// Runs hiprtc in a new process. Its arguments are the library's file, the kernel's name and the compiler's options. It
// reads the source and then each header's name and text, all ended by zeros, from standard input. It writes the binary
// and then that binary's size_t size to CV_WORKER_OUTPUT, or else what went wrong to standard error.
#pragma once

#include "base/status.h"

enum { CV_WORKER_OUTPUT = 3 };

// `arguments` ends with null, and its first is the process's name. The headers are the embedded ones. Free `*binary`.
// If the compiler fails or crashes, this gives CONVOY_ERROR_DEVICE and the compiler's words.
convoy_status cv_worker_compile(const char *const *arguments, const char *text, void **binary, size_t *size);

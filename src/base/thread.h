// Threads of the library's own.
#pragma once

#include <convoy/base.h>

// Starts a thread that is never joined and takes none of the application's signals.
bool cv_thread_start(const char *name, void *(*body)(void *), void *argument);

// The same for short work. A fork waits for it to end, so that the child finds none of its locks held.
bool cv_thread_start_brief(const char *name, void *(*body)(void *), void *argument);

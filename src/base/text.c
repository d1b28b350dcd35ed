#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void cv_text_append(cv_text *text, const char *format, ...) {
    while (!text->failed) {
        size_t room = text->capacity - text->length;
        va_list arguments;
        va_start(arguments, format);
        size_t length = (size_t)vsnprintf(room ? text->data + text->length : NULL, room, format, arguments);
        va_end(arguments);
        if (length < room) {
            text->length += length;
            return;
        }
        size_t capacity = 2 * (text->length + length) + 64;
        char *data = realloc(text->data, capacity);
        text->failed = !data;
        if (data) text->data = data, text->capacity = capacity;
    }
}

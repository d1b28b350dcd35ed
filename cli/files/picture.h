// Pictures, decoded to 16-bit RGB. Alpha and colour profiles are dropped, as the loaders that train models drop them.
#pragma once

#include "files/file.h"

#include <stdint.h>

#define PNG_MAGIC "\x89PNG"
#define JPEG_MAGIC "\xff\xd8\xff"

enum { PICTURE_CHANNELS = 3, PICTURE_LEVEL = 257 }; // an 8-bit level is this many 16-bit ones

typedef struct picture {
    int64_t width, height;
    uint16_t *samples;             // to be freed, even after a failure
    int64_t first, x_step, y_step; // in samples; turning a picture changes only these and the sizes
} picture;

// Both turn the picture upright as its EXIF data says.
bool png_decode(byte_span file, picture *result);
bool jpeg_decode(byte_span file, picture *result);

bool picture_create(int64_t width, int64_t height, picture *result);
// `exif` starts at its TIFF header. Data that is damaged or names no orientation changes nothing.
void picture_orient(picture *image, byte_span exif);

static inline uint16_t *picture_at(const picture *image, int64_t x, int64_t y) {
    return image->samples + image->first + x * image->x_step + y * image->y_step;
}

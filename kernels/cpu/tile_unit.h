// Intel's matrix unit, AMX: eight tiles of up to 16 rows of 16 words. In the builds that no processor with the unit
// runs, plain C stands in for it, so that any machine can test what is made of it.
#pragma once

#include "kernels/cpu/vector.h"

enum { TILES = 8, TILE_ROWS = 16 };

typedef struct tile_unit {
    _Alignas(64) uint8_t palette;
    uint8_t reserved[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
#ifndef CV_BUILD_AVX512
    float words[TILES][TILE_ROWS][TILE_ROWS];
#endif
} tile_unit;
_Static_assert(offsetof(tile_unit, rows) == 48, "the unit reads its first 64 bytes");

// Tiles are named by literal numbers, and steps are in words. MULTIPLY_TILES adds to `sums` the product of two tiles
// whose words are pairs of bfloats.
#ifdef CV_BUILD_AVX512
#define START_TILES(unit) __asm__ volatile("ldtilecfg %0" ::"m"(*(unit)))
#define END_TILES(unit) __asm__ volatile("tilerelease")
#define LOAD_TILE(unit, tile, from, step)                                                                              \
    __asm__ volatile("tileloadd (%0,%1,4), %%tmm" #tile ::"r"(from), "r"((int64_t)(step)) : "memory")
#define STORE_TILE(unit, tile, to, step)                                                                               \
    __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,4)" ::"r"(to), "r"((int64_t)(step)) : "memory")
#define MULTIPLY_TILES(unit, sums, a, b)                                                                               \
    __asm__ volatile("tdpbf16ps %%tmm" #b ", %%tmm" #a ", %%tmm" #sums ::"m"(*(unit)))
#else
#define START_TILES(unit) (void)(unit)
#define END_TILES(unit) (void)(unit)
#define LOAD_TILE(unit, tile, from, step) move_rows(unit, tile, (unit)->words[tile][0], TILE_ROWS, from, step)
#define STORE_TILE(unit, tile, to, step) move_rows(unit, tile, to, step, (unit)->words[tile][0], TILE_ROWS)
#define MULTIPLY_TILES multiply_words

static inline void move_rows(const tile_unit *unit, int tile, float *to, int64_t to_step, const float *from,
                             int64_t from_step) {
    for (int row = 0; row < unit->rows[tile]; row++)
        memcpy(to + row * to_step, from + row * from_step, unit->row_bytes[tile]);
}

static void multiply_words(tile_unit *unit, int sums, int a, int b) {
    for (int row = 0; row < unit->rows[sums]; row++)
        for (int k = 0; k < unit->rows[b]; k++) {
            uint32_t x;
            memcpy(&x, &unit->words[a][row][k], sizeof x);
            uvec left = x + (uvec){0}, right = (uvec)load(unit->words[b][k]);
            store(unit->words[sums][row], load(unit->words[sums][row]) + (vec)(left << 16) * (vec)(right << 16) +
                                              (vec)(left >> 16 << 16) * (vec)(right >> 16 << 16));
        }
}
#endif

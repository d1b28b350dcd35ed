#include "device/target.h"

#include "base/numbers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The limits are each architecture's own. The multiprocessors and the L2 are those of the card that is named.
static const struct {
    int number, processors, cache_mib, threads_per_processor, shared_kib_per_block, shared_kib_per_processor;
} cards[] = {
    {60, 56, 4, 2048, 48, 64},       // P100
    {61, 28, 3, 2048, 48, 96},       // GTX 1080 Ti
    {70, 80, 6, 2048, 96, 96},       // V100
    {75, 40, 4, 1024, 64, 64},       // T4
    {80, 108, 40, 2048, 163, 164},   // A100
    {86, 82, 6, 1536, 99, 100},      // RTX 3090
    {87, 16, 4, 1536, 163, 164},     // Jetson AGX Orin
    {89, 128, 72, 1536, 99, 100},    // RTX 4090
    {90, 132, 50, 2048, 227, 228},   // H100
    {100, 148, 126, 2048, 227, 228}, // B200
    {120, 170, 96, 1536, 99, 100},   // RTX 5090
};

int cv_target_architecture_number(const cv_target *target) {
    return (int)strtol(target->architecture + strlen("sm_"), NULL, 10);
}

void cv_target_set_architecture(cv_target *target, int number) {
    snprintf(target->architecture, sizeof target->architecture, "sm_%d", number);
    target->is_gpu = true;
    target->has_matrix_units = number >= 80;
    target->has_dependent_launch = number >= 90;
    target->has_warpgroups = number == 90;
}

convoy_status cv_target_for_architecture(const char *architecture, cv_target *target) {
    char known[CV_COUNT(cards) * sizeof ", sm_000"] = "";
    for (int i = 0; i < CV_COUNT(cards); i++) {
        *target = (cv_target){.processors = cards[i].processors,
                              .cache_bytes = (int64_t)cards[i].cache_mib << 20,
                              .warp_size = 32,
                              .threads_per_processor = cards[i].threads_per_processor,
                              .registers_per_processor = 65536,
                              .shared_bytes_per_block = cards[i].shared_kib_per_block << 10,
                              .shared_bytes_per_processor = cards[i].shared_kib_per_processor << 10};
        cv_target_set_architecture(target, cards[i].number);
        if (strcmp(architecture, target->architecture) == 0) return CONVOY_OK;
        size_t length = strlen(known);
        snprintf(known + length, sizeof known - length, "%ssm_%d", i ? ", " : "", cards[i].number);
    }
    return CV_FAIL(CONVOY_ERROR_UNSUPPORTED, "\"%s\" is not an architecture that Convoy knows: use one of %s",
                   architecture, known);
}

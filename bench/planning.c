// Times the scheduling, placing and checking of random networks of 1,000 and 10,000 launches.
#include "base/numbers.h"
#include "support/tangle.h"

#include <math.h>
#include <stdio.h>
#include <time.h>

// The processor time of the best of three tries, which other programs disturb least.
static double planning_seconds(int recipes, cv_plan_options options) {
    test_tangle tangle;
    test_tangle_grow(&tangle, 7, recipes, 8);
    double best = INFINITY;
    for (int i = 0; i < 3; i++) {
        clock_t start = clock();
        cv_plan_destroy(test_tangle_plan(&tangle, options));
        best = fmin(best, (double)(clock() - start) / CLOCKS_PER_SEC);
    }
    test_tangle_clear(&tangle);
    return best;
}

int main(void) {
    static const char *const names[] = {"serial", "measured", "levels"};
    const cv_plan_options schedules[] = {{.streams = 1}, {.streams = 8, .costs = cv_cost_measured}, {.levels = true}};
    for (int i = 0; i < CV_COUNT(schedules); i++)
        printf("%-8s  1,000 launches: %5.1f ms   10,000 launches: %5.1f ms\n", names[i],
               planning_seconds(1000, schedules[i]) * 1e3, planning_seconds(10000, schedules[i]) * 1e3);
    return 0;
}

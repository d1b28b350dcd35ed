#include "base/quota.h"

#include "base/numbers.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The file's `index`th number, or 0 where it has none ("max").
static int64_t read_number(const char *folder, const char *name, int index) {
    char path[PATH_MAX], line[64];
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path) return 0;
    FILE *file = fopen(path, "re");
    if (!file) return 0;
    char *at = fgets(line, sizeof line, file);
    fclose(file);
    int64_t number = 0;
    for (int i = 0; at && i <= index; i++) number = strtoll(at, &at, 10);
    return number;
}

static int64_t group_cpus(const char *folder, bool unified) {
    int64_t quota = read_number(folder, unified ? "cpu.max" : "cpu.cfs_quota_us", 0);
    int64_t period = unified ? read_number(folder, "cpu.max", 1) : read_number(folder, "cpu.cfs_period_us", 0);
    return quota > 0 && period > 0 ? cv_divide_up(quota, period) : INT_MAX;
}

// Every ancestor's limit holds too. In a container only the root may be visible, and it is the container's own group.
static int64_t ancestry_cpus(const char *root, char *group, bool unified) {
    for (int64_t cpus = INT_MAX;;) {
        char folder[PATH_MAX];
        if (snprintf(folder, sizeof folder, "%s%s%s", root, unified ? "" : "/cpu", group) < (int)sizeof folder)
            cpus = cv_smaller(cpus, group_cpus(folder, unified));
        char *slash = strrchr(group, '/');
        if (!slash) return cpus;
        *slash = 0;
    }
}

static bool controls_cpu(char *controllers) {
    while (controllers)
        if (strcmp(strsep(&controllers, ","), "cpu") == 0) return true;
    return false;
}

int cv_quota_cpus(const char *membership, const char *root) {
    int64_t cpus = INT_MAX;
    FILE *file = fopen(membership, "re");
    if (!file) return INT_MAX;
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) { // "id:controllers:group"
        line[strcspn(line, "\n")] = 0;
        char *group = line;
        strsep(&group, ":");
        char *controllers = strsep(&group, ":");
        if (!group) continue;
        bool unified = !*controllers;
        if (unified || controls_cpu(controllers)) cpus = cv_smaller(cpus, ancestry_cpus(root, group, unified));
    }
    fclose(file);
    return (int)cpus;
}

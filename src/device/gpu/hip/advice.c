#include "base/numbers.h"
#include "device/gpu/hip/rocm.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define OVERRIDE "HSA_OVERRIDE_GFX_VERSION"

enum { PER_MAJOR = 10000, PER_MINOR = 100 };

static bool can_use(const char *root, const char *file, cv_amd_machine *machine) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s", root, file);
    if (faccessat(AT_FDCWD, path, R_OK | W_OK, AT_EACCESS) == 0) return true;
    snprintf(machine->denied_file, sizeof machine->denied_file, "%s", file);
    return false;
}

// A node is a GPU or a CPU. Gives whether it is a GPU whose own device file can be used.
static bool read_node(const char *root, const char *path, cv_amd_machine *machine) {
    FILE *file = fopen(path, "re");
    if (!file) return false;
    int chip = 0, minor = 0;
    char name[64], number[32];
    while (fscanf(file, "%63s %31s", name, number) == 2) {
        if (!strcmp(name, "gfx_target_version")) chip = (int)strtol(number, NULL, 10);
        if (!strcmp(name, "drm_render_minor")) minor = (int)strtol(number, NULL, 10);
    }
    fclose(file);
    if (chip <= 0 || machine->chip_count == CV_COUNT(machine->chips)) return false;
    machine->chips[machine->chip_count++] = chip;
    snprintf(name, sizeof name, "/dev/dri/renderD%d", minor);
    return can_use(root, name, machine);
}

cv_amd_machine cv_amd_examine(const char *root) {
    cv_amd_machine machine = {0};
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/sys/class/kfd/kfd/topology/nodes/*/properties", root);
    glob_t nodes = {0};
    bool any_usable = false;
    if (glob(path, 0, NULL, &nodes) == 0)
        for (size_t i = 0; i < nodes.gl_pathc; i++) any_usable |= read_node(root, nodes.gl_pathv[i], &machine);
    globfree(&nodes);
    snprintf(path, sizeof path, "%s/dev/kfd", root);
    if (access(path, F_OK) != 0) return machine;
    machine.access =
        can_use(root, "/dev/kfd", &machine) && (any_usable || !machine.chip_count) ? CV_AMD_OPEN : CV_AMD_DENIED;
    return machine;
}

static const char *setting(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static void print_chip(cv_text *text, int chip) {
    cv_text_append(text, "gfx%d%d%x", chip / PER_MAJOR, chip % PER_MAJOR / PER_MINOR, chip % PER_MINOR);
}

void cv_amd_explain_override(const cv_amd_machine *machine, cv_text *text) {
    if (setting(OVERRIDE)) {
        cv_text_append(text, OVERRIDE " is %s: try without it, since Convoy builds kernels for the chip itself",
                       setting(OVERRIDE));
    } else if (machine->chip_count) {
        const int chip = machine->chips[0];
        cv_text_append(text, "if this ROCm does not know ");
        print_chip(text, chip);
        cv_text_append(text, ", install a newer one, or set " OVERRIDE "=%d.%d.0 to pass it off as its relative",
                       chip / PER_MAJOR, chip % PER_MAJOR / PER_MINOR);
    } else {
        cv_text_append(text, "if this ROCm does not know the chip, install a newer one, or set " OVERRIDE
                             " to a relative that it knows, such as 10.3.0 for gfx1035");
    }
}

bool cv_amd_explain_absence(const cv_amd_machine *machine, cv_text *text) {
    if (machine->access == CV_AMD_NO_DRIVER) {
        cv_text_append(text, "there is no /dev/kfd: load the amdgpu kernel module, and start a container with "
                             "--device /dev/kfd --device /dev/dri");
        return false;
    }
    if (machine->access == CV_AMD_DENIED) {
        cv_text_append(text,
                       "this user cannot open %s: run `sudo usermod -aG render,video $USER` and log in again, and "
                       "start a container with --device /dev/kfd --device /dev/dri and --group-add for that group",
                       machine->denied_file);
        return true;
    }
    static const char *const filters[] = {"HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"};
    for (int i = 0; i < CV_COUNT(filters); i++) {
        if (!getenv(filters[i])) continue;
        cv_text_append(text, "%s is \"%s\", which may hide them all", filters[i], getenv(filters[i]));
        return false;
    }
    cv_amd_explain_override(machine, text);
    return machine->chip_count > 0;
}

convoy_status cv_amd_check_override(const cv_amd_machine *machine) {
    if (!setting(OVERRIDE) || !machine->chip_count) return CONVOY_OK;
    for (int i = 0; i < machine->chip_count; i++)
        if (machine->chips[i] / PER_MAJOR == strtol(setting(OVERRIDE), NULL, 10)) return CONVOY_OK;
    cv_text chip = {0};
    print_chip(&chip, machine->chips[0]);
    cv_error_set(OVERRIDE " is %s, but the chip is %s, which cannot run another generation's code: unset it",
                 setting(OVERRIDE), chip.data ? chip.data : "older or newer");
    free(chip.data);
    return CONVOY_ERROR_NO_DEVICE;
}

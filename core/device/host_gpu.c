#include "core/device/host_gpu.h"

#include <ctype.h>
#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "core/base/file.h"
#include "core/base/memory.h"

enum { NVIDIA_VENDOR = 0x10de, DISPLAY_CLASS = 3 };

#define FOUND __attribute__((cleanup(globfree))) glob_t

static glob_t find(const char *pattern) {
    const char *root = getenv("QUANTD_SYSTEM_ROOT");
    QD_AUTOFREE char *path = qd_format("%s%s", root ? root : "", pattern);
    glob_t found = {0};
    glob(path, 0, NULL, &found);
    return found;
}

/* CUDA stops at the first entry that is no index or UUID, so "" and "-1" both hide every GPU. */
static bool hides_all(const char *visible) {
    return visible && !isdigit((unsigned char)*visible) && strncmp(visible, "GPU-", 4) != 0 &&
           strncmp(visible, "MIG-", 4) != 0;
}

static long read_number(const char *device, const char *name) {
    QD_AUTOFREE char *path = qd_format("%s/%s", device, name);
    char line[32] = "";
    FILE *file = fopen(path, "re");
    bool found = file && fgets(line, sizeof line, file);
    if (file)
        fclose(file);
    return found ? strtol(line, NULL, 16) : 0;
}

static bool has_driver(const char *device, const char *name) {
    QD_AUTOFREE char *link = qd_format("%s/driver", device);
    QD_AUTOFREE char *driver = realpath(link, NULL);
    return driver && strcmp(qd_path_name(driver), name) == 0;
}

/* The bus shows a GPU with no driver too. One that vfio-pci has is a virtual machine's. */
static bool is_on_bus(const char **hint) {
    FOUND devices = find("/sys/bus/pci/devices/*");
    for (size_t i = 0; i < devices.gl_pathc; i++) {
        const char *device = devices.gl_pathv[i];
        if (read_number(device, "vendor") != NVIDIA_VENDOR ||
            read_number(device, "class") >> 16 != DISPLAY_CLASS || has_driver(device, "vfio-pci"))
            continue;
        *hint = has_driver(device, "nvidia")
                    ? "/dev has no file for the GPU, as in a container started without --gpus"
                    : "NVIDIA's kernel module does not drive the GPU";
        return true;
    }
    return false;
}

bool qd_host_has_gpu(const char **hint) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    *hint = visible ? "CUDA_VISIBLE_DEVICES is set" : NULL;
    if (hides_all(visible))
        return false;

    /* A cgroup that withholds a GPU, as Slurm's do, gives EPERM. A file's mode gives EACCES. */
    FOUND files = find("/dev/nvidia[0-9]*");
    for (size_t i = 0; i < files.gl_pathc; i++) {
        int fault = access(files.gl_pathv[i], R_OK | W_OK) ? errno : 0;
        if (fault == EACCES)
            *hint = "this user may not open the GPU's file in /dev";
        if (fault != EPERM)
            return true;
    }

    /* A container sees its host's bus. This variable is how it says that it wants no GPU. */
    const char *granted = getenv("NVIDIA_VISIBLE_DEVICES");
    if (files.gl_pathc ||
        (granted && (!*granted || strcmp(granted, "void") == 0 || strcmp(granted, "none") == 0)))
        return false;
    FOUND windows_driver = find("/usr/lib/wsl/lib/libcuda.so.1"); /* WSL shows no other sign */
    return windows_driver.gl_pathc || is_on_bus(hint);
}

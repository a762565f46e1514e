/* The memory that this process may have: the machine's, lowered by its cgroups and its rlimits. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "kernels/cpu/cpu.h"

/* The number after `label` on the first line that starts with it. A word, such as a cgroup's "max",
 * is no limit. */
static int64_t number_in(const char *path, const char *label, int64_t unit) {
    FILE *file = fopen(path, "re");
    if (!file)
        return INT64_MAX;
    char line[256];
    int64_t number = 0;
    while (!number && fgets(line, sizeof line, file))
        if (strncmp(line, label, strlen(label)) == 0)
            number = strtoll(line + strlen(label), NULL, 10);
    fclose(file);
    return number ? number * unit : INT64_MAX;
}

/* The least limit from `group` up to its root. Spoils `group`. */
static int64_t limit_above(const char *root, char *group, const char *name) {
    int64_t least = INT64_MAX;
    for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
        char path[2 * PATH_MAX];
        *end = '\0';
        snprintf(path, sizeof path, "%s%s/%s", root, group, name);
        int64_t limit = number_in(path, "", 1);
        least = QD_MIN(least, limit);
    }
    return least;
}

/* Version 2 has the line "0::GROUP", and version 1 "N:memory:GROUP". */
static int64_t cgroup_limit(void) {
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file)
        return INT64_MAX;
    char line[PATH_MAX];
    int64_t least = INT64_MAX;
    while (fgets(line, sizeof line, file)) {
        char *old = strstr(line, ":memory:");
        int64_t limit = INT64_MAX;
        if (strncmp(line, "0::", 3) == 0)
            limit = limit_above("/sys/fs/cgroup", line + 3, "memory.max");
        else if (old)
            limit = limit_above("/sys/fs/cgroup/memory", old + 8, "memory.limit_in_bytes");
        least = QD_MIN(least, limit);
    }
    fclose(file);
    return least;
}

int64_t qd_cpu_host_bytes(void) {
    int64_t machine = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    int64_t group = cgroup_limit(), least = QD_MIN(machine, group);
    static const int resources[] = {RLIMIT_AS, RLIMIT_DATA};
    for (int i = 0; i < 2; i++) {
        struct rlimit limit;
        if (getrlimit(resources[i], &limit) == 0 && limit.rlim_cur < (rlim_t)least)
            least = (int64_t)limit.rlim_cur;
    }
    return least;
}

int64_t qd_cpu_free_bytes(void) {
    int64_t allowed = qd_cpu_host_bytes();
    int64_t available = number_in("/proc/meminfo", "MemAvailable:", 1024);
    return QD_MIN(allowed, available);
}

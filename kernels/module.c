#include "kernels/module.h"

#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernels/cpu/blas.h"

typedef struct {
    const char *name;
    bool runs_here;
    const char
        *blas;   /* OpenBLAS's kernels for it, which its own guess misses on newer processors */
    bool rounds; /* its attention and transforms take bf16 */
} cpu_path;

static bool choose_path(cpu_path *chosen, const char *kind, const char **why) {
#ifdef __x86_64__
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    bool avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                  __builtin_cpu_supports("avx512vl");
    bool bf16 =
        avx512 && __builtin_cpu_supports("avx512bf16") && __builtin_cpu_supports("avx512vnni");
#endif
    const cpu_path paths[] = {
#ifdef __x86_64__
        {"avx512-zen", bf16 && __builtin_cpu_is("amd"), "SkylakeX", true},
        {"avx512-bf16", bf16, "SkylakeX", true},
        {"avx512", avx512, "SkylakeX"},
        {"avx2", avx2, "Haswell"},
#endif
        {"portable", true},
    };
    const char *forced = strcmp(kind, "cpu-portable") == 0 ? "portable" : getenv("QUANTD_CPU");
    for (const cpu_path *path = paths; path < paths + sizeof paths / sizeof *paths; path++)
        if (path->runs_here && (!forced || !*forced || strcmp(forced, path->name) == 0)) {
            while (path->rounds && strcmp(kind, "cpu-exact") == 0)
                path++;
            *chosen = *path;
            return true;
        }
    *why = "QUANTD_CPU names no path that this processor has; unset it, or choose from "
           "avx512-zen, avx512-bf16, avx512, avx2 and portable";
    return false;
}

static bool blas_can_load(void) {
    static bool loaded;
    cpu_set_t cores = {0};
    sched_getaffinity(0, sizeof cores, &cores);
    const char *asked = getenv("OMP_NUM_THREADS");
    long threads = asked ? strtol(asked, NULL, 10) : 0, most = QD_MAX(CPU_COUNT(&cores), 1);
    return loaded = loaded || qd_blas_has_room(threads > 0 && threads < most ? threads : most);
}

const qd_ops *qd_backend_load(const char *kind, const char **why) {
    char program[PATH_MAX], path[PATH_MAX + 32];
    if (!realpath("/proc/self/exe", program)) {
        *why = "the program's own folder cannot be found";
        return NULL;
    }
    cpu_path cpu = {0};
    if (strcmp(kind, "cuda") != 0) {
        if (!choose_path(&cpu, kind, why))
            return NULL;
        if (!blas_can_load()) {
            *why = QD_BLAS_LACKS_ROOM;
            return NULL;
        }
        /* Both are read when the module brings their library in. OpenMP's default spins for
         * milliseconds after each loop, which starves a job that shares its cores. */
        setenv("GOMP_SPINCOUNT", "3000", 0);
        if (cpu.blas)
            setenv("OPENBLAS_CORETYPE", cpu.blas, 1);
    }
    snprintf(path, sizeof path, "%s/quantd-%s%s.so", dirname(program), cpu.name ? "cpu-" : kind,
             cpu.name ? cpu.name : "");
    void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    const qd_ops *ops = module ? dlsym(module, "qd_backend") : NULL;
    if (ops && ops->version == QD_BACKEND_VERSION)
        return ops;
    *why = ops ? "its module comes from another version of quantd" : dlerror();
    return NULL;
}

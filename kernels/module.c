#include "kernels/module.h"

#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

static const char *cpu_module(void) {
    /* Read when the module brings OpenMP in. Its default spins for milliseconds after each loop,
     * which starves a job that shares its cores with anything else. */
    setenv("GOMP_SPINCOUNT", "3000", 0);
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return "cpu-avx2";
#endif
    return "cpu";
}

const qd_ops *qd_backend_load(const char *kind, const char **why) {
    char program[PATH_MAX], path[PATH_MAX + 32];
    if (!realpath("/proc/self/exe", program)) {
        *why = "the program's own folder cannot be found";
        return NULL;
    }
    snprintf(path, sizeof path, "%s/quantd-%s.so", dirname(program),
             strcmp(kind, "cpu") == 0 ? cpu_module() : kind);
    void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    const qd_ops *ops = module ? dlsym(module, "qd_backend") : NULL;
    if (ops && ops->version == QD_BACKEND_VERSION)
        return ops;
    *why = ops ? "its module comes from another version of quantd" : dlerror();
    return NULL;
}

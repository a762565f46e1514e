#include "tests/kernels/open.h"

#include "kernels/module.h"

#include <stdio.h>
#include <stdlib.h>

static void fail(bool out_of_memory, const char *message) {
    printf("FAIL  %s%s\n", out_of_memory ? "out of memory: " : "", message);
    exit(1);
}

const qd_ops *open_backend(const char *kind) {
    const char *why = NULL;
    const qd_ops *ops = qd_backend_load(kind, &why);
    if (!ops && !strstr(why, "QUANTD_CPU")) {
        fail(false, why);
    } else if (!ops || !ops->count(&why) || (why = ops->why_unfit(0))) {
        printf("skipped: %s\n", why);
        exit(SKIPPED);
    } else {
        char name[256];
        ops->describe(0, name, sizeof name);
        printf("%s: %s\n", kind, name);
        ops->open(0, fail);
    }
    return ops;
}

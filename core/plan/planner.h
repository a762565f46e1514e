/* What the parts of planning share. A `field` is the address of one in the planner's `options`. */
#pragma once

#include "core/plan/catalog.h"
#include "core/plan/job_options.h"

typedef struct {
    const qd_catalog *catalog;
    qd_job_options given;   /* what the user wrote */
    qd_job_options options; /* that, with the defaults so far */
    json_t *inputs, *warnings, *urls;
    qd_arch arch;
    qd_error *err;
} qd_planner;

const char *qd_plan_path(const qd_planner *p, const void *field);
/* The value that the user gave, borrowed, or NULL. */
json_t *qd_plan_given(const qd_planner *p, const void *field);

/* The next four steal `value`. */
void qd_plan_set(qd_planner *p, const void *field, json_t *value);
/* Sets an option that is still absent. */
void qd_plan_default(qd_planner *p, const void *field, json_t *value);
/* Replaces a default, but never what the user gave. */
void qd_plan_prefer(qd_planner *p, const void *field, json_t *value);
/* Sets an option as if the user had. */
void qd_plan_give(qd_planner *p, const void *field, json_t *value);
/* Lowers a default to `most` and says why. A value that the user gave is left alone. */
void qd_plan_shrink(qd_planner *p, const int32_t *field, int64_t most, const char *why);
/* Drops an option that does nothing here, with a warning if the user gave it. */
void qd_plan_drop(qd_planner *p, const void *field, const char *where);

/* The record of what an option names. */
json_t *qd_plan_find(qd_planner *p, const char *const *field, const char *kind);
/* The same, and makes it the input `role`. */
json_t *qd_plan_input(qd_planner *p, const char *role, const char *const *field, const char *kind);
json_t *qd_plan_named_input(qd_planner *p, const char *role, const char *name, const char *kind);

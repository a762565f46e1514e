/* What the parts of planning share. */
#pragma once

#include "core/job/job.h"
#include "core/model/arch.h"

typedef struct {
    const qd_catalog *catalog;
    json_t *given;   /* flat: what the user wrote */
    json_t *options; /* flat: that, with the defaults so far */
    json_t *inputs, *warnings, *urls;
    qd_arch arch;
    qd_error *err;
} qd_planner;

/* The record of what the option `path` names. */
json_t *qd_plan_find(qd_planner *p, const char *path, const char *kind);
/* The same, and makes it the input `role`. */
json_t *qd_plan_input(qd_planner *p, const char *role, const char *path, const char *kind);

/* Sets an option that is still absent. Steals `value`. */
void qd_plan_default(qd_planner *p, const char *path, json_t *value);
/* Lowers a default to `most` and says why. A value that the user gave is left alone. */
void qd_plan_shrink(qd_planner *p, const char *section, const char *key, int64_t most,
                    const char *why);

/* Drops an option that does nothing here, with a warning if the user gave it. */
void qd_plan_drop(qd_planner *p, const char *section, const char *key, const char *where);

/* Resolves the method, its recipe, the scheme and the format. */
bool qd_plan_method(qd_planner *p);
/* Resolves the format, and the grid options whose defaults depend on it. */
bool qd_plan_format(qd_planner *p);
/* Resolves the window, steps, blocks and policy of "", "probe." or "evaluation.". */
bool qd_plan_decoding(qd_planner *p, const char *section);

/* The plan's "urls". In the options, each loses whatever part of it may be secret. */
json_t *qd_plan_urls(qd_planner *p);
bool qd_plan_names_sources(const json_t *urls);
/* Looks up the inputs that are not sources. */
bool qd_plan_check_names(qd_planner *p);
bool qd_plan_import(qd_planner *p);
bool qd_plan_publish(qd_planner *p);

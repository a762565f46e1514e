#include "core/plan/plan_scheme.h"

#include "core/base/memory.h"
#include "core/export/gguf.h"
#include "core/plan/overrides.h"
#include "core/plan/settings.h"

enum { LONGEST_MODEL_NAME = 200 };

static bool imply_gguf(qd_planner *p) {
    const qd_job_options *o = &p->options;
    const qd_grid_type *overriding = qd_overrides_ggml_type(o);
    const char *name = qd_gguf_preset_named(o->scheme) ? o->scheme
                       : overriding                    ? overriding->name
                                                       : NULL;
    if (name)
        qd_plan_default(p, &o->format, json_string(qd_gguf_format.name));
    return !name || qd_artifact_format_of(o) == &qd_gguf_format ||
           qd_fail(p->err, QD_INVALID,
                   "%s is one of llama.cpp's names, so it needs the format gguf, not %s. Leave "
                   "format out, or choose a scheme such as w4a16.",
                   name, o->format);
}

/* A scheme such as w4a16 says what the budget does too: integer weights, and inputs as they are. */
static bool plan_target(qd_planner *p) {
    const qd_job_options *o = &p->options;
    if (qd_gguf_preset_named(o->scheme))
        return qd_fail(p->err, QD_INVALID,
                       "%s and target_bytes each set the size. Give one of them, and with "
                       "target_bytes set format to gguf.",
                       o->scheme);
    qd_scheme asked = qd_scheme_of(o, QD_F32);
    if (asked.activations.bits || qd_grid_is_float(asked.weights.grid))
        return qd_fail(p->err, QD_INVALID,
                       "target_bytes chooses the width of each tensor's integers, and leaves "
                       "activations alone, so it does not go with %s. Leave one of them out.",
                       o->scheme);
    if (asked.weights.type && qd_plan_given(p, &o->scheme))
        json_array_append_new(
            p->warnings,
            json_sprintf("target_bytes chooses each tensor's width, in place of %s.", o->scheme));
    qd_plan_set(p, &o->scheme, json_string(QD_MIXED_SCHEME));
    return true;
}

static bool says_nothing_of_grids(const qd_planner *p) {
    const qd_job_options *o = &p->options;
    const void *const fields[] = {&o->scheme, &o->group_size, &o->symmetric, &o->targets,
                                  &o->target_bytes};
    for (size_t i = 0; i < QD_COUNT(fields); i++)
        if (qd_plan_given(p, fields[i]))
            return false;
    return true;
}

static bool check_gguf_options(const qd_planner *p, bool gguf) {
    const qd_job_options *o = &p->options;
    const void *const own[] = {&o->model_name, &o->split_bytes};
    const void *const of_one_grid[] = {&o->group_size, &o->symmetric};
    bool has_grid = qd_scheme_of(o, QD_F32).weights.type;
    for (size_t i = 0; i < QD_COUNT(own); i++)
        if (!gguf && qd_plan_given(p, own[i]))
            return qd_fail(p->err, QD_INVALID, "%s is only for the format gguf. Leave it out.",
                           qd_plan_path(p, own[i]));
    for (size_t i = 0; i < QD_COUNT(of_one_grid); i++)
        if (gguf && !has_grid && qd_plan_given(p, of_one_grid[i]))
            return qd_fail(p->err, QD_INVALID,
                           "With %s, each tensor's type decides %s. Leave it out.",
                           o->target_bytes ? "target_bytes as gguf" : o->scheme,
                           qd_plan_path(p, of_one_grid[i]));
    return !o->model_name || strlen(o->model_name) <= LONGEST_MODEL_NAME ||
           qd_fail(p->err, QD_INVALID, "model_name may have at most %d bytes.", LONGEST_MODEL_NAME);
}

bool qd_plan_scheme(qd_planner *p) {
    const qd_job_options *o = &p->options;
    if (!qd_overrides_check_form(o, p->err) || !imply_gguf(p))
        return false;
    if (!o->target_bytes && strcmp(o->scheme, QD_MIXED_SCHEME) == 0)
        return qd_fail(p->err, QD_INVALID,
                       "The scheme " QD_MIXED_SCHEME " needs target_bytes, the size to fit.");
    bool gguf = qd_artifact_format_of(o) == &qd_gguf_format;
    if (gguf && says_nothing_of_grids(p))
        qd_plan_set(p, &o->scheme, json_string("Q4_K_M"));
    return (!o->target_bytes || plan_target(p)) && check_gguf_options(p, gguf);
}

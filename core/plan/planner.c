#include "core/plan/planner.h"

#include "core/base/json.h"
#include "core/plan/identity.h"
#include "core/plan/options.h"

const char *qd_plan_path(const qd_planner *p, const void *field) {
    return qd_option_of(&p->options, field)->path;
}

json_t *qd_plan_given(const qd_planner *p, const void *field) {
    return json_object_get(p->given.json, qd_plan_path(p, field));
}

void qd_plan_set(qd_planner *p, const void *field, json_t *value) {
    qd_job_options_put(&p->options, qd_option_of(&p->options, field), value);
}

void qd_plan_default(qd_planner *p, const void *field, json_t *value) {
    if (qd_job_options_has(&p->options, field))
        json_decref(value);
    else
        qd_plan_set(p, field, value);
}

void qd_plan_prefer(qd_planner *p, const void *field, json_t *value) {
    if (qd_plan_given(p, field))
        json_decref(value);
    else
        qd_plan_set(p, field, value);
}

void qd_plan_give(qd_planner *p, const void *field, json_t *value) {
    qd_job_options_put(&p->given, qd_option_of(&p->options, field), json_incref(value));
    qd_plan_set(p, field, value);
}

void qd_plan_shrink(qd_planner *p, const int32_t *field, int64_t most, const char *why) {
    if (*field <= most || qd_plan_given(p, field))
        return;
    json_array_append_new(p->warnings, json_sprintf("%s was lowered from %d to %ld to fit %s.",
                                                    qd_plan_path(p, field), *field, most, why));
    qd_plan_set(p, field, json_integer(most));
}

void qd_plan_drop(qd_planner *p, const void *field, const char *where) {
    qd_plan_set(p, field, NULL);
    if (qd_plan_given(p, field))
        json_array_append_new(p->warnings,
                              json_sprintf("%s has no effect %s.", qd_plan_path(p, field), where));
}

static json_t *find_named(qd_planner *p, const char *name, const char *kind) {
    json_t *record = p->catalog->find(p->catalog->context, kind, name, p->err);
    if (!record && p->err->code == QD_NOT_FOUND)
        p->err->code = QD_INVALID;
    return record;
}

static bool check_named(qd_planner *p, const char *const *field, const char *kind) {
    return *field || qd_fail(p->err, QD_INVALID, "This %s job needs \"%s\": the name of a %s.",
                             qd_job_type_name(p->options.type), qd_plan_path(p, field), kind);
}

json_t *qd_plan_find(qd_planner *p, const char *const *field, const char *kind) {
    return check_named(p, field, kind) ? find_named(p, *field, kind) : NULL;
}

json_t *qd_plan_input(qd_planner *p, const char *role, const char *const *field, const char *kind) {
    return check_named(p, field, kind) ? qd_plan_named_input(p, role, *field, kind) : NULL;
}

json_t *qd_plan_named_input(qd_planner *p, const char *role, const char *name, const char *kind) {
    json_t *record = find_named(p, name, kind);
    if (!record)
        return NULL;
    const char *found = qd_json_string(record, "kind");
    json_t *input = json_pack("{s:s, s:s}", "kind", found ? found : kind, "name", name);
    json_object_update_new(input, qd_identity_of(record));
    json_object_set_new(p->inputs, role, input);
    return record;
}

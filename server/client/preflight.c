/* A job's folder is laid out in the work folder, with links to just the files that are sent. */
#include "server/client/preflight.h"

#include <string.h>
#include <unistd.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/json_limits.h"
#include "core/base/memory.h"
#include "core/estimate/sizes.h"
#include "core/plan/catalog.h"
#include "core/plan/identity.h"
#include "core/plan/plan.h"
#include "core/store/names.h"
#include "core/worker/check_checkpoint.h"
#include "server/client/job.h"

static char *path_of(const qd_inputs *inputs, const char *folder, const char *name) {
    return qd_format("%s/" QD_WORK_PREFLIGHT "/%s%s", inputs->workspace->folder, folder, name);
}

static bool link_file(const char *source, const char *link) {
    QD_AUTOFREE char *real = realpath(source, NULL);
    return real && qd_folder_make_for(link, &(qd_error){0}) && symlink(real, link) == 0;
}

/* False on a file system that has no links, such as exFAT. */
static bool link_input(const qd_inputs *inputs, const qd_input *input, const char *role) {
    QD_AUTOFREE char *place = path_of(inputs, "inputs/", role);
    if (!input->files)
        return link_file(input->given, place);
    for (size_t i = 0; i < json_array_size(input->files); i++) {
        const char *relative = qd_json_string(json_array_get(input->files, i), "path");
        QD_AUTOFREE char *source = qd_format("%s/%s", input->given, relative);
        QD_AUTOFREE char *link = qd_format("%s/%s", place, relative);
        if (!link_file(source, link))
            return false;
    }
    return true;
}

/* Local inputs go by their paths here, so that a refusal names what the user typed. */
static const char *name_of(const qd_input *input) {
    return qd_is_utf8(input->given) ? input->given : input->role;
}

static const qd_input *find_local(const qd_inputs *inputs, const char *kind, const char *name) {
    for (const qd_input *input = inputs->items; input < inputs->items + QD_INPUT_COUNT; input++)
        if (input->origin == QD_INPUT_LOCAL && strcmp(input->kind, kind) == 0 &&
            strcmp(name_of(input), name) == 0)
            return input;
    return NULL;
}

static json_t *find_record(void *context, const char *kind, const char *name, qd_error *err) {
    const qd_inputs *inputs = context;
    const qd_input *input = find_local(inputs, kind, name);
    if (!input)
        return qd_connection_get(inputs->connection, kind, name, "", err);
    return input->record ? json_incref(input->record) : json_pack("{ss}", "kind", kind);
}

static json_t *read_file(void *context, const char *kind, const char *name, const char *path,
                         qd_error *err) {
    const qd_inputs *inputs = context;
    const qd_input *input = find_local(inputs, kind, name);
    QD_AUTOFREE char *place =
        input ? qd_format("%s/%s", input->given, path) : qd_format("/files/%s", path);
    if (input)
        return qd_json_load_within(place, 0, QD_JSON_SETTINGS, err);
    return qd_connection_get(inputs->connection, kind, name,
                             strcmp(kind, "job") == 0 ? "/diagnostics" : place, err);
}

/* Parquet takes a library that only the server need have. */
static bool is_readable(const qd_input *input) {
    return input && !qd_json_is(input->record, "format", "parquet");
}

/* Where an input cannot be read here, the rest is left to the server. */
static bool check_plan(const qd_inputs *inputs, const json_t *plan, qd_error *err) {
    const char *role;
    const json_t *planned;
    json_object_foreach (json_object_get(plan, "inputs"), role, planned) {
        const qd_input *input =
            find_local(inputs, qd_json_string(planned, "kind"), qd_json_string(planned, "name"));
        if (!is_readable(input) || !link_input(inputs, input, role))
            return true;
    }
    QD_AUTOFREE char *folder = path_of(inputs, "", "");
    QD_AUTOFREE char *path = path_of(inputs, "", "job.json");
    return qd_json_save(path, plan, err) && qd_job_check(folder, err);
}

bool qd_preflight_request(qd_inputs *inputs, qd_error *err) {
    json_auto_t *request = json_deep_copy(inputs->request);
    for (qd_input_role role = 0; role < QD_INPUT_COUNT; role++) {
        const qd_input *input = &inputs->items[role];
        json_auto_t *name = input->origin == QD_INPUT_LOCAL ? json_string(name_of(input)) : NULL;
        if (name)
            qd_input_set(request, role, name);
    }
    qd_catalog catalog = {.find = find_record, .read = read_file, .context = inputs};
    json_auto_t *plan = qd_job_plan(request, &catalog, err);
    json_object_del(plan, "urls"); /* which may hold secrets */
    QD_AUTOFREE char *folder = path_of(inputs, "", "");
    qd_path_remove(folder);
    return plan && check_plan(inputs, plan, err);
}

bool qd_preflight_source(const qd_inputs *inputs, qd_error *err) {
    json_auto_t *request = json_copy(inputs->request);
    json_object_set_new(request, "checkpoint",
                        json_string(inputs->items[QD_INPUT_CHECKPOINT].given));
    json_object_del(request, "adapter");
    json_auto_t *plan = qd_client_job_plan(inputs->connection, request, err);
    return plan != NULL;
}

/* An artifact of this very model may be an earlier run's, and is then used. */
bool qd_preflight_name(const qd_inputs *inputs, qd_error *err) {
    const char *name = qd_json_string(inputs->request, "name");
    json_auto_t *owner =
        name ? qd_connection_get(inputs->connection, "artifact", name, "", err) : NULL;
    return !owner ||
           qd_same_input(json_object_get(json_object_get(owner, "inputs"), "checkpoint"),
                         inputs->items[QD_INPUT_CHECKPOINT].identity) ||
           qd_fail(err, QD_CONFLICT,
                   "The server already has an artifact '%s', of another model. Set another name.",
                   name);
}

bool qd_preflight_folder(const qd_inputs *inputs, qd_input_role role, qd_error *err) {
    const qd_input *input = &inputs->items[role];
    QD_AUTOFREE char *folder = path_of(inputs, "inputs/", input->role);
    qd_path_remove(folder);
    qd_screen_progress("check", 0, 0, 0);
    if (!link_input(inputs, input, input->role))
        return true;
    json_auto_t *description = qd_job_check_checkpoint(folder, err);
    return description || qd_fail_within(err, "%s", input->given);
}

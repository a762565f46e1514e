#include "server/client/inputs.h"

#include <string.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/plan/identity.h"
#include "core/store/names.h"
#include "core/store/objects.h"
#include "server/client/inventory.h"
#include "server/client/job.h"
#include "server/client/upload.h"

typedef struct {
    const char *role, *kind, *section, *key, *prefix;
} description;

static bool is_task(qd_input_role role) {
    return role >= QD_INPUT_TASK && role < QD_INPUT_ADAPTER;
}

static description describe(qd_input_role role) {
    static const description all[QD_INPUT_COUNT] = {
        [QD_INPUT_CORPUS] = {.role = "corpus",
                             .kind = "corpus",
                             .key = "corpus",
                             .prefix = "corpus"},
        [QD_INPUT_EVALUATION_CORPUS] = {.role = "evaluation_corpus",
                                        .kind = "corpus",
                                        .section = "evaluation",
                                        .key = "corpus",
                                        .prefix = "corpus"},
        [QD_INPUT_TASK] = {.kind = "corpus",
                           .section = "evaluation",
                           .key = "tasks",
                           .prefix = "task"},
        [QD_INPUT_ADAPTER] = {.role = "adapter",
                              .kind = "checkpoint",
                              .key = "adapter",
                              .prefix = "adapter"},
        [QD_INPUT_CHECKPOINT] = {.role = "checkpoint",
                                 .kind = "checkpoint",
                                 .key = "checkpoint",
                                 .prefix = "model"},
    };
    return all[is_task(role) ? QD_INPUT_TASK : role];
}

static json_t *section_of(json_t *request, qd_input_role role) {
    return describe(role).section ? json_object_get(request, describe(role).section) : request;
}

static const char *value_of(json_t *request, qd_input_role role) {
    json_t *value = json_object_get(section_of(request, role), describe(role).key);
    return json_string_value(is_task(role) ? json_array_get(value, role - QD_INPUT_TASK) : value);
}

void qd_input_set(json_t *request, qd_input_role role, json_t *value) {
    json_t *section = section_of(request, role);
    if (is_task(role))
        json_array_set(json_object_get(section, describe(role).key), role - QD_INPUT_TASK, value);
    else
        json_object_set(section, describe(role).key, value);
}

static bool is_corpus(const qd_input *input) {
    return strcmp(input->kind, "corpus") == 0;
}

static bool check_text(const char *text, qd_error *err) {
    return !text || qd_is_utf8(text) ||
           qd_fail(err, QD_MALFORMED,
                   "'%.200s' is not UTF-8, as a source, a format or a field must be.", text);
}

static qd_input_origin origin_of(const char *given, bool may_be_stored) {
    if (strstr(given, "://"))
        return QD_INPUT_SOURCE;
    return may_be_stored && !qd_path_exists(given) && qd_name_check(given, &(qd_error){0})
               ? QD_INPUT_STORED
               : QD_INPUT_LOCAL;
}

static bool check_input(qd_input *input, qd_input_role role, qd_error *err) {
    if (input->origin != QD_INPUT_LOCAL)
        return check_text(input->given, err);
    if (is_corpus(input))
        return qd_inventory_check_corpus(input->given, err);
    input->files = role == QD_INPUT_ADAPTER ? qd_inventory_of_adapter(input->given, err)
                                            : qd_inventory_of_model(input->given, err);
    return input->files != NULL;
}

bool qd_inputs_read(qd_inputs *inputs, const qd_cli_options *options, json_t *request,
                    qd_error *err) {
    const char *operands[QD_INPUT_COUNT] = {
        [QD_INPUT_CHECKPOINT] = options->operands[0], [QD_INPUT_CORPUS] = options->operands[1]};
    *inputs = (qd_inputs){.request = request,
                          .format = options->value[QD_CLI_FORMAT],
                          .field = options->value[QD_CLI_FIELD]};
    bool ok = check_text(inputs->format, err) && check_text(inputs->field, err);
    for (qd_input_role role = 0; ok && role < QD_INPUT_COUNT; role++) {
        const char *given = operands[role];
        given = given ? given : value_of(request, role);
        if (!given)
            continue;
        inputs->items[role] =
            (qd_input){.origin = origin_of(given, !operands[role] && options->value[QD_CLI_SERVER]),
                       .role = is_task(role) ? qd_format(QD_TASK_ROLE, (size_t)role - QD_INPUT_TASK)
                                             : qd_format("%s", describe(role).role),
                       .kind = describe(role).kind,
                       .given = qd_format("%s", given)};
        ok = check_input(&inputs->items[role], role, err);
    }
    return ok;
}

void qd_inputs_free(qd_inputs *inputs) {
    for (qd_input *input = inputs->items; input < inputs->items + QD_INPUT_COUNT; input++) {
        free(input->role);
        free(input->given);
        json_decref(input->files);
        json_decref(input->identity);
        json_decref(input->record);
    }
}

static bool take_record(qd_inputs *inputs, qd_input_role role, const char *name, qd_error *err) {
    qd_input *input = &inputs->items[role];
    json_t *record = qd_connection_get(inputs->connection, input->kind, name, "", err);
    if (!record)
        return false;
    json_auto_t *value = json_string(name);
    qd_input_set(inputs->request, role, value);
    json_decref(input->record);
    input->record = record;
    return true;
}

/* What a URL leads to can change, so the job is found again only through this work folder. */
static bool import(qd_inputs *inputs, qd_input_role role, bool afresh, qd_error *err) {
    const qd_input *input = &inputs->items[role];
    json_auto_t *request =
        json_pack("{ss ss ss ss* ss* sO*}", "type", "import", "kind", input->kind, "source",
                  input->given, "corpus_format", is_corpus(input) ? inputs->format : NULL, "field",
                  is_corpus(input) ? inputs->field : NULL, "labels",
                  json_object_get(inputs->request, "labels"));
    json_auto_t *run = json_string(qd_workspace_id(inputs->workspace, err));
    qd_order order = {.request = request, .context = run, .afresh = afresh};
    json_auto_t *job =
        run ? qd_client_job_run(inputs->connection, inputs->workspace, order, err) : NULL;
    return job && qd_client_job_check(job, err) &&
           take_record(inputs, role, qd_json_string(json_object_get(job, "result"), "name"), err);
}

static bool hash(const qd_inputs *inputs, qd_input *input, qd_error *err) {
    qd_digest digest;
    if (is_corpus(input) && qd_file_hash(input->given, &digest, &(int64_t){0}, err)) {
        input->identity = json_pack("{ss ss* ss*}", "sha256", digest.hex, "format", inputs->format,
                                    "field", inputs->field);
    } else if (!is_corpus(input) && qd_inventory_hash(input->given, input->files, err)) {
        json_auto_t *record = qd_object_describe(input->kind, "", input->files, NULL);
        input->identity = json_pack("{ss}", "sha256", qd_json_string(record, "sha256"));
    }
    return input->identity != NULL;
}

/* A task's name stands in the results, so it starts with its file's. */
static char *content_name(const qd_inputs *inputs, qd_input_role role) {
    QD_AUTOFREE char *text = json_dumps(inputs->items[role].identity, JSON_SORT_KEYS);
    qd_digest digest = qd_hash(text, strlen(text));
    if (!is_task(role))
        return qd_format("%s-%.20s", describe(role).prefix, digest.hex);
    QD_AUTOFREE char *stem = qd_name_stem(inputs->items[role].given);
    return qd_format("%.*s-%.10s", (int)strcspn(stem, "."), stem, digest.hex);
}

/* Anyone may store anything under a name, so only the record's whole hash counts. */
static bool find_local(qd_inputs *inputs, qd_input_role role, qd_error *err) {
    const qd_input *input = &inputs->items[role];
    QD_AUTOFREE char *name = content_name(inputs, role);
    if (!take_record(inputs, role, name, err))
        return false;
    const char *key;
    const json_t *value;
    json_object_foreach (input->identity, key, value) {
        const char *stored = qd_json_string(input->record, key);
        if (!stored || strcasecmp(stored, json_string_value(value)) != 0)
            return qd_fail(err, QD_CONFLICT,
                           "The server's %s '%s' differs from %s in its %s. Delete it there, and "
                           "run the same command again.",
                           input->kind, name, input->given, key);
    }
    return true;
}

bool qd_input_find(qd_inputs *inputs, qd_input_role role, qd_error *err) {
    qd_input *input = &inputs->items[role];
    switch (input->origin) {
    case QD_INPUT_LOCAL:
        return hash(inputs, input, err) &&
               (find_local(inputs, role, err) || err->code == QD_NOT_FOUND);
    case QD_INPUT_SOURCE:
        /* A corpus is fetched on every run, since it may have been corrected. */
        return import(inputs, role, is_corpus(input), err) ||
               (err->code == QD_NOT_FOUND && import(inputs, role, true, err));
    case QD_INPUT_STORED:
        return take_record(inputs, role, input->given, err) ||
               (err->code == QD_NOT_FOUND &&
                qd_fail(err, QD_NOT_FOUND,
                        "The %s '%s' is neither a path here nor a name on the server.",
                        describe(role).prefix, input->given));
    default:
        return true;
    }
}

/* `again` is the files to send although the server has them, or NULL. */
static bool upload(const qd_inputs *inputs, qd_input_role role, const json_t *again,
                   qd_error *err) {
    const qd_input *input = &inputs->items[role];
    QD_AUTOFREE char *name = content_name(inputs, role);
    return is_corpus(input)
               ? qd_upload_corpus(inputs->connection, inputs->workspace, name, input->given,
                                  input->identity, err)
               : qd_upload_folder(inputs->connection, inputs->workspace, name, input->given,
                                  again ? again : input->files, again != NULL, err);
}

bool qd_input_send(qd_inputs *inputs, qd_input_role role, qd_error *err) {
    if (upload(inputs, role, NULL, err))
        return find_local(inputs, role, err);
    /* Another client with the same model may have sealed it first. */
    return err->code == QD_REMOTE && find_local(inputs, role, &(qd_error){0});
}

/* A local folder's own list is used, so that the server cannot ask for any other file. */
static json_t *files_named(const qd_input *input, const char *message) {
    const json_t *files = input->files ? input->files : json_object_get(input->record, "files");
    json_t *named = json_array(), *file;
    size_t i;
    json_array_foreach (files, i, file) {
        const char *path = qd_json_string(file, "path");
        if (path && (!message || strstr(message, path)))
            json_array_append(named, file);
    }
    return named;
}

bool qd_inputs_mend(qd_inputs *inputs, const char *message, qd_error *err) {
    for (qd_input_role role = 0; role < QD_INPUT_COUNT; role++) {
        const qd_input *input = &inputs->items[role];
        json_auto_t *files = files_named(input, message);
        if (!json_array_size(files) || input->origin == QD_INPUT_STORED)
            continue;
        qd_screen_line(stderr, "Mending the server's copy of the %s.", describe(role).prefix);
        if (!(input->origin == QD_INPUT_LOCAL ? upload(inputs, role, files, err)
                                              : import(inputs, role, true, err)))
            return false;
    }
    return true;
}

json_t *qd_inputs_identity(const qd_inputs *inputs) {
    json_t *identity = json_object();
    for (const qd_input *input = inputs->items; input < inputs->items + QD_INPUT_COUNT; input++)
        if (input->record)
            json_object_set_new(identity, input->role, qd_identity_of(input->record));
    return identity;
}

#include "server/transfer.h"

#include <math.h>
#include <string.h>

#include "api/intake.h"
#include "api/planning.h"
#include "core/base/clock.h"
#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/base/model_files.h"
#include "core/plan/gates.h"
#include "core/store/names.h"
#include "core/store/objects.h"
#include "server/process/child.h"

#define REPORT_SECONDS 0.25

enum { LEAST_MOVE_BYTES = 16 << 10 }; /* a trickle is as bad as a stall */

typedef struct {
    const qd_api_config *config;
    const json_t *job, *request;
    const char *id, *stage;
    _Atomic double *moved_at;
    int64_t done_then;
    double started, reported; /* the first and the last report's times */
    int64_t first_done, last_done;
} transfer;

qd_remote qd_transfer_settings(const qd_cli_options *options) {
    const char *const *value = options->value;
    return (qd_remote){.allowed_hosts = value[QD_CLI_ALLOWED_HOSTS],
                       .import_root = value[QD_CLI_IMPORT_ROOT],
                       .hub_endpoint = value[QD_CLI_HUB_ENDPOINT],
                       .hub_token = value[QD_CLI_HUB_TOKEN],
                       .s3_endpoint = value[QD_CLI_S3_ENDPOINT],
                       .s3_region = value[QD_CLI_S3_REGION],
                       .s3_addressing = value[QD_CLI_S3_ADDRESSING],
                       .s3_access_key = value[QD_CLI_S3_ACCESS_KEY],
                       .s3_secret_key = value[QD_CLI_S3_SECRET_KEY],
                       .s3_session_token = value[QD_CLI_S3_SESSION_TOKEN],
                       .kubernetes_url = value[QD_CLI_KUBERNETES_URL],
                       .kubernetes_account = value[QD_CLI_KUBERNETES_ACCOUNT]};
}

static qd_url_use use_of(const json_t *entry) {
    return qd_json_is(entry, "use", "checkpoint")    ? QD_CHECKPOINT_SOURCE
           : qd_json_is(entry, "use", "corpus")      ? QD_CORPUS_SOURCE
           : qd_json_is(entry, "use", "destination") ? QD_DESTINATION
                                                     : QD_WEBHOOK;
}

bool qd_transfer_check(const qd_api_config *config, const json_t *entry, qd_error *err) {
    const char *url = qd_json_string(entry, "url"), *name = qd_json_string(entry, "artifact");
    if (use_of(entry) != QD_DESTINATION)
        return qd_remote_check(config->remote, url, use_of(entry), err);
    json_auto_t *artifact = name ? qd_object_find(config->store, "artifact", name, err) : NULL;
    return (artifact || !name) && qd_remote_check_destination(
                                      config->remote, url, json_object_get(artifact, "files"), err);
}

static bool report(void *context, int64_t done, int64_t total) {
    transfer *self = context;
    double now = qd_seconds_now();
    if (done - self->done_then >= LEAST_MOVE_BYTES)
        *self->moved_at = now;
    if (done - self->done_then >= LEAST_MOVE_BYTES || done < self->done_then)
        self->done_then = done;
    bool last = total && done == total;
    if (now - self->reported < REPORT_SECONDS && (!last || done == self->last_done))
        return true;
    if (self->reported == 0 || self->first_done == 0 || done < self->last_done) {
        self->started = now;
        self->first_done = done;
    }
    self->reported = now;
    self->last_done = done;
    double rate = (double)(done - self->first_done) / (now - self->started);
    json_auto_t *progress = json_pack("{ss sI sI so}", "stage", self->stage, "done",
                                      (json_int_t)done, "total", (json_int_t)total, "seconds_left",
                                      qd_json_number(last    ? 0
                                                     : total ? round((double)(total - done) / rate)
                                                             : NAN));
    qd_jobs_report(self->config->store, self->id, progress, json_object_get(self->job, "warnings"),
                   &(qd_error){0});
    return qd_jobs_should_run(self->config->store, self->id);
}

static qd_transfer_watcher watch(transfer *self, const char *stage) {
    self->stage = stage;
    self->reported = 0;
    return (qd_transfer_watcher){report, self};
}

/* The object in a request that holds a dotted path's value, which it has under *key. */
static json_t *holder_of(const json_t *request, const char *path, const char **key) {
    const char *dot = strchr(path, '.');
    *key = dot ? dot + 1 : path;
    return dot ? json_object_getn(request, path, (size_t)(dot - path)) : (json_t *)request;
}

static json_t *target_of(const transfer *self, const char *kind, const char *source,
                         const json_t *fetched) {
    const json_t *request = self->request;
    bool own = qd_json_is(request, "type", "import");
    QD_AUTOFREE char *stem = qd_name_stem(source);
    return json_pack(
        "{ss ss ss* ss* ss* ss* s{ss sO* sO* sO*}}", "kind", kind, "stem", stem, "name",
        own ? qd_json_string(request, "name") : NULL, "sha256", qd_json_string(request, "sha256"),
        "format", qd_json_string(request, "corpus_format"), "field",
        qd_json_string(request, "field"), "details", "source", source, "revision",
        json_object_get(fetched, "revision"), "labels", json_object_get(request, "labels"),
        "left_out", json_object_get(fetched, "left_out"));
}

static json_t *store_fetched(const transfer *self, json_t *target, const json_t *files,
                             const char *folder, qd_error *err) {
    qd_intake *intake = qd_intake_new(self->config, target, err);
    bool ok = intake;
    for (size_t i = 0; ok && i < json_array_size(files); i++) {
        const json_t *file = json_array_get(files, i);
        QD_AUTOFREE char *source = qd_format("%s/files/%s", folder, qd_json_string(file, "path"));
        ok =
            qd_intake_take(intake, json_array_size(files) > 1 ? qd_json_string(file, "path") : NULL,
                           source, file, err);
    }
    json_t *record = ok ? qd_intake_finish(intake, &(bool){0}, err) : NULL;
    qd_intake_free(intake);
    return record;
}

static void add_once(json_t *warnings, json_t *warning) {
    for (size_t i = 0; i < json_array_size(warnings); i++)
        if (json_equal(json_array_get(warnings, i), warning))
            return;
    json_array_append(warnings, warning);
}

static void warn_of_left_out(const transfer *self, const json_t *left_out) {
    QD_AUTOFREE char *sentence = qd_left_out_sentence(left_out);
    json_auto_t *warning = json_string(sentence);
    json_t *warnings = json_object_get(self->job, "warnings");
    if (!warning)
        return;
    add_once(warnings, warning);
    qd_jobs_report(self->config->store, self->id, NULL, warnings, &(qd_error){0});
}

/* Returns the record of what the option `path` names. */
static json_t *import(transfer *self, const char *path, const json_t *entry, qd_error *err) {
    const char *key;
    const json_t *holder = holder_of(self->request, path, &key);
    QD_AUTOFREE char *relative = qd_format("imports/%s", path);
    QD_AUTOFREE char *folder = qd_jobs_path(self->config->store, self->id, relative);
    json_auto_t *fetched = qd_folder_make(folder, err)
                               ? qd_remote_fetch(self->config->remote, qd_json_string(entry, "url"),
                                                 use_of(entry), folder, watch(self, "import"), err)
                               : NULL;
    if (!fetched)
        return NULL;
    json_auto_t *target =
        target_of(self, qd_json_string(entry, "use"), qd_json_string(holder, key), fetched);
    json_t *record = store_fetched(self, target, json_object_get(fetched, "files"), folder, err);
    /* Content that is at fault may have been mended at the source by the time of a retry. */
    if (!record && err->code == QD_INVALID)
        qd_path_remove(folder);
    warn_of_left_out(self,
                     json_object_get(fetched, "left_out") ?: json_object_get(record, "left_out"));
    return record;
}

static json_t *run_import(transfer *self, qd_error *err) {
    json_t *record =
        import(self, "source", json_object_get(json_object_get(self->job, "urls"), "source"), err);
    json_object_del(record, "files");
    return record;
}

/* The small ones come first, so that a fault in one costs no download of a model. */
static json_t *sources_in_order(const json_t *urls) {
    json_t *paths = json_array();
    const char *path;
    const json_t *entry;
    json_object_foreach ((json_t *)urls, path, entry)
        if (use_of(entry) <= QD_CORPUS_SOURCE)
            json_array_insert_new(paths,
                                  strcmp(path, "checkpoint") == 0 ? json_array_size(paths) : 0,
                                  json_string(path));
    return paths;
}

/* Imports each source, and plans the request again with the names that they got. */
static bool resolve_sources(transfer *self, qd_error *err) {
    const json_t *urls = json_object_get(self->job, "urls");
    json_auto_t *request = json_deep_copy(self->request);
    json_auto_t *sources = json_object();
    json_auto_t *paths = sources_in_order(urls);
    size_t i;
    json_t *value;
    json_array_foreach (paths, i, value) {
        const char *path = json_string_value(value), *key;
        json_t *holder = holder_of(request, path, &key);
        json_auto_t *record = import(self, path, json_object_get(urls, path), err);
        if (!record)
            return qd_fail_within(err, "%s", path);
        json_object_set(sources, path, json_object_get(holder, key));
        json_object_set(holder, key, json_object_get(record, "name"));
    }
    json_auto_t *plan = qd_plan_request(self->config, request, err);
    json_array_foreach (json_object_get(self->job, "warnings"), i, value)
        add_once(json_object_get(plan, "warnings"), value);
    return plan && json_object_set(plan, "sources", sources) == 0 &&
           qd_jobs_replan(self->config->store, self->id, plan, err);
}

static json_t *run_publish(transfer *self, qd_error *err) {
    const char *name = qd_json_string(self->job, "name"),
               *destination = qd_json_string(self->request, "destination");
    json_auto_t *artifact =
        qd_object_find(self->config->store, "artifact",
                       name ? name : qd_json_string(self->request, "artifact"), err);
    /* A verdict may have come since the job was submitted. */
    if (!artifact ||
        !qd_gates_allow_publishing(artifact, qd_json_flag(self->request, "publish_missed_gates"),
                                   err) ||
        !qd_remote_publish(self->config->remote, destination, json_object_get(artifact, "files"),
                           watch(self, "publish"), err))
        return NULL;
    json_t *result = json_pack("{s{ss sO sI}}", "published", "destination", destination, "bytes",
                               json_object_get(artifact, "bytes"), "files",
                               (json_int_t)json_array_size(json_object_get(artifact, "files")));
    json_object_update(result, json_object_get(self->job, "result"));
    return result;
}

qd_job_event qd_transfer_run(const qd_api_config *config, const json_t *job,
                             _Atomic double *moved_at, json_t **detail) {
    const json_t *request = json_object_get(json_object_get(job, "plan"), "request");
    transfer self = {config, job, request, qd_json_string(job, "id"), .moved_at = moved_at};
    qd_error err;
    if (qd_json_is(request, "type", "import"))
        *detail = run_import(&self, &err);
    else if (qd_json_is(job, "lane", "publish"))
        *detail = run_publish(&self, &err);
    else if (resolve_sources(&self, &err))
        return QD_JOB_IMPORTED;
    if (*detail)
        return QD_JOB_SUCCEED;
    if (!qd_jobs_should_run(config->store, self.id))
        return QD_JOB_SUSPEND;
    *detail = qd_child_error_json(&err);
    return QD_JOB_FAIL;
}

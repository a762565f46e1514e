#include "server/client/quantize.h"

#include <string.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/job/device_list.h"
#include "core/store/names.h"
#include "server/client/download.h"
#include "server/client/interrupt.h"
#include "server/client/inventory.h"
#include "server/client/job.h"
#include "server/client/own_server.h"
#include "server/client/request.h"
#include "server/client/summary.h"
#include "server/client/upload.h"

typedef struct {
    const char *const *value; /* the options */
    const char *model, *corpus;
    json_t *request;
    json_t *files; /* the model's, unless it is a source */
    qd_workspace *workspace;
    pid_t server;
    qd_connection *connection;
    bool begun; /* there may be work that is worth keeping */
    json_t *outcome;
} run;

static bool is_source(const char *operand) {
    return strstr(operand, "://") != NULL;
}

static bool check_text(const char *text, qd_error *err) {
    return !text || qd_is_utf8(text) ||
           qd_fail(err, QD_MALFORMED,
                   "'%.200s' is not UTF-8, as a source, a format or a field must be.", text);
}

/* Anything else there is a source, or a name on the server. */
static const char *local_held_out(const run *self) {
    const char *path = qd_json_string(json_object_get(self->request, "evaluation"), "corpus");
    return path && !is_source(path) &&
                   (qd_path_exists(path) || strchr(path, '/') || !self->value[QD_OPTION_SERVER])
               ? path
               : NULL;
}

static bool check_inputs(run *self, qd_error *err) {
    if (!check_text(self->value[QD_OPTION_FORMAT], err) ||
        !check_text(self->value[QD_OPTION_FIELD], err))
        return false;
    if (self->corpus &&
        !(is_source(self->corpus) ? check_text : qd_inventory_check_corpus)(self->corpus, err))
        return false;
    const char *held_out = local_held_out(self);
    if (held_out && !qd_inventory_check_corpus(held_out, err))
        return false;
    if (is_source(self->model))
        return check_text(self->model, err);
    self->files = qd_inventory_of_model(self->model, err);
    return self->files != NULL;
}

/* A job cannot choose among a server's devices, so --device must fit all of them. */
static bool check_server(const run *self, qd_error *err) {
    json_auto_t *system =
        qd_connection_ask(self->connection, &(qd_exchange){"GET", "/v1/system"}, err);
    const char *wanted = self->value[QD_OPTION_DEVICE];
    const json_t *device;
    size_t i;
    json_array_foreach (json_object_get(system, "devices"), i, device) {
        const char *id = qd_json_string(device, "id");
        if (id && strcmp(wanted, "auto") != 0 && strncmp(id, wanted, strlen(wanted)) != 0 &&
            !qd_device_list_has(wanted, id))
            return qd_fail(
                err, QD_MALFORMED,
                "That server runs jobs on %s, not %s. Leave out --device and QUANTD_DEVICE.", id,
                wanted);
    }
    return system != NULL;
}

static bool reach_server(run *self, qd_error *err) {
    const char *const *value = self->value;
    if (value[QD_OPTION_SERVER]) {
        self->connection =
            qd_connection_new(value[QD_OPTION_SERVER], value[QD_OPTION_TOKEN], false, err);
        return self->connection && check_server(self, err);
    }
    self->connection =
        qd_own_server_start(self->workspace->folder, value[QD_OPTION_DEVICE], &self->server, err);
    /* A crashed run's job would start again and hold the device, even if this run wants another. */
    return self->connection && qd_client_jobs_cancel(self->connection, err);
}

/* A quantize job cannot say how to read a source, so that takes a job of its own. */
static json_t *import_corpus(const run *self, const char *source, qd_error *err) {
    json_auto_t *request = json_pack(
        "{ss ss ss ss* ss*}", "type", "import", "kind", "corpus", "source", source, "corpus_format",
        self->value[QD_OPTION_FORMAT], "field", self->value[QD_OPTION_FIELD]);
    json_auto_t *job = qd_client_job_run(self->connection, self->workspace, request, err);
    json_t *name = json_object_get(json_object_get(job, "result"), "name");
    if (job && !name)
        qd_error_set(err, QD_REMOTE,
                     "The server did not name the corpus that it imported. Upgrade it.");
    return json_incref(name);
}

static bool add_corpus(const run *self, json_t *section, const char *corpus, qd_error *err) {
    const char *format = self->value[QD_OPTION_FORMAT], *field = self->value[QD_OPTION_FIELD];
    json_t *name = !is_source(corpus) ? qd_upload_corpus(self->connection, self->workspace, corpus,
                                                         format, field, err)
                   : format || field  ? import_corpus(self, corpus, err)
                                      : json_string(corpus);
    return json_object_set_new(section, "corpus", name) == 0;
}

/* Corpora go first, so that a fault in one shows before the long upload. */
static bool add_inputs(run *self, qd_error *err) {
    json_t *evaluation = json_object_get(self->request, "evaluation");
    const char *held_out = qd_json_string(evaluation, "corpus");
    if ((self->corpus && !add_corpus(self, self->request, self->corpus, err)) ||
        (held_out && (is_source(held_out) || local_held_out(self)) &&
         !add_corpus(self, evaluation, held_out, err)))
        return false;
    self->begun = true;
    json_t *name = self->files ? qd_upload_model(self->connection, self->workspace, self->model,
                                                 self->files, err)
                               : json_string(self->model);
    return json_object_set_new(self->request, "checkpoint", name) == 0;
}

static bool make_artifact(run *self, qd_error *err) {
    json_auto_t *job = qd_client_job_run(self->connection, self->workspace, self->request, err);
    if (!job)
        return false;
    QD_AUTOFREE char *path = qd_client_job_path(job, "/diagnostics");
    qd_exchange get = {"GET", path};
    json_auto_t *diagnostics = qd_connection_ask(self->connection, &get, err);
    if (get.status == 404)
        diagnostics = json_object();
    json_auto_t *record =
        diagnostics ? qd_download_artifact(self->connection, self->workspace,
                                           qd_json_string(job, "artifact"), diagnostics, err)
                    : NULL;
    if (record)
        self->outcome =
            json_pack("{so* sI sO sO}", "out", json_string(self->workspace->out), "bytes",
                      qd_json_integer(record, "bytes"), "job", job, "diagnostics", diagnostics);
    return record != NULL;
}

static bool report(const run *self, qd_error *err) {
    (self->value[QD_OPTION_JSON] ? qd_summary_print_json : qd_summary_print)(self->outcome);
    const json_t *job = json_object_get(self->outcome, "job");
    const char *detail = qd_json_string(json_object_get(job, "error"), "detail");
    return !qd_client_job_missed_gate(job) ||
           qd_fail(err, QD_GATE_MISSED, "%s", detail ? detail : "A gate was missed.");
}

bool qd_client_quantize(const qd_options *options, qd_error *err) {
    run self = {options->value, options->operands[0], options->operands[1],
                qd_client_request(options, err)};
    qd_interrupt_catch();
    bool ok = self.request && check_inputs(&self, err) &&
              (self.workspace = qd_workspace_open(self.value[QD_OPTION_OUTPUT], self.model, err)) &&
              reach_server(&self, err) && add_inputs(&self, err) && make_artifact(&self, err);
    qd_screen_clear();
    qd_connection_free(self.connection);
    qd_own_server_stop(self.server);
    qd_workspace_close(self.workspace,
                       !ok && self.workspace &&
                           (self.begun || !self.workspace->fresh || qd_interrupted()));
    ok = ok && report(&self, err);
    json_decref(self.request);
    json_decref(self.files);
    json_decref(self.outcome);
    qd_screen_disarm(err->message);
    return ok;
}

#include "server/client/quantize.h"

#include <string.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/device/device_list.h"
#include "core/plan/gates.h"
#include "server/client/diagnostics.h"
#include "server/client/download.h"
#include "server/client/interrupt.h"
#include "server/client/job.h"
#include "server/client/making.h"
#include "server/client/own_server.h"
#include "server/client/preflight.h"
#include "server/client/request.h"
#include "server/client/summary.h"

typedef struct {
    const char *const *value; /* the options */
    qd_inputs inputs;
    qd_workspace *workspace;
    pid_t server; /* its own, if it has one */
    qd_connection *connection;
    bool same_version; /* so the server's checks can be made here */
    bool begun;        /* there may be work that is worth keeping */
    qd_making making;
    json_t *outcome; /* once OUT is made */
} run;

static bool open_workspace(run *self, qd_error *err) {
    const char *paths[QD_INPUT_COUNT + 1] = {0}, **path = paths;
    for (qd_input_role role = 0; role < QD_INPUT_COUNT; role++)
        if (self->inputs.items[role].origin == QD_INPUT_LOCAL)
            *path++ = self->inputs.items[role].given;
    self->workspace = qd_workspace_open(self->value[QD_CLI_OUTPUT], paths, err);
    return self->workspace != NULL;
}

/* A job cannot choose among a server's devices, so --device must fit all of them. */
static bool check_server(run *self, qd_error *err) {
    json_auto_t *system =
        qd_connection_ask(self->connection, &(qd_exchange){"GET", "/v1/system"}, err);
    const char *wanted = self->value[QD_CLI_DEVICE];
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
    self->same_version = qd_json_is(system, "version", QD_VERSION);
    return system != NULL;
}

static bool reach_server(run *self, qd_error *err) {
    const char *const *value = self->value;
    if (value[QD_CLI_SERVER]) {
        self->connection = qd_connection_new(value[QD_CLI_SERVER], value[QD_CLI_TOKEN], false, err);
        return self->connection && check_server(self, err);
    }
    self->connection =
        qd_own_server_start(self->workspace->folder, value[QD_CLI_DEVICE], &self->server, err);
    self->same_version = true;
    /* A crashed run's job would start again and hold the device, even if this run wants another. */
    return self->connection && qd_client_jobs_cancel(self->connection, err);
}

static bool is_local_folder(const run *self, qd_input_role role) {
    return self->inputs.items[role].files != NULL;
}

/* The client's own server is as near as the files, so it may as well read the weights itself. */
static bool supply(run *self, qd_input_role role, qd_error *err) {
    const qd_input *input = &self->inputs.items[role];
    if (!qd_input_find(&self->inputs, role, err))
        return false;
    if (input->origin != QD_INPUT_LOCAL || input->record)
        return true;
    bool checks = is_local_folder(self, role) && self->same_version && !self->server;
    return (role != QD_INPUT_CHECKPOINT || qd_preflight_name(&self->inputs, err)) &&
           (!checks || qd_preflight_folder(&self->inputs, role, err)) &&
           qd_input_send(&self->inputs, role, err);
}

/* Only a first run may refuse a name or a destination that is taken: a later one has taken it. */
static bool check_request(run *self, qd_error *err) {
    if (!is_local_folder(self, QD_INPUT_CHECKPOINT))
        return !self->workspace->fresh || qd_preflight_source(&self->inputs, err);
    return !self->same_version || qd_preflight_request(&self->inputs, err);
}

/* The model and a local adapter are the bulk, so they go once nothing else can refuse the job. */
static bool supply_inputs(run *self, qd_error *err) {
    self->inputs.connection = self->connection;
    self->inputs.workspace = self->workspace;
    bool local_adapter = is_local_folder(self, QD_INPUT_ADAPTER);
    for (qd_input_role role = 0; role < QD_INPUT_ADAPTER; role++)
        if (!supply(self, role, err))
            return false;
    self->begun =
        (local_adapter || supply(self, QD_INPUT_ADAPTER, err)) && check_request(self, err);
    return self->begun && (!local_adapter || supply(self, QD_INPUT_ADAPTER, err)) &&
           supply(self, QD_INPUT_CHECKPOINT, err);
}

/* A named server keeps them. The client's own is removed, so they go into a file beside OUT, which
 * only the user can read. Its name has the job's id, so it is no file of the user's. */
static char *keep_diagnostics(const run *self, const json_t *diagnostics, qd_error *err) {
    const qd_making *making = &self->making;
    QD_AUTOFREE char *id =
        qd_url_escape(qd_json_string(making->evaluation ? making->evaluation : making->job, "id"));
    if (!self->server)
        return qd_format("%s/v1/jobs/%s/diagnostics", qd_connection_url(self->connection), id);
    QD_AUTOFREE char *path = qd_format("%s.diagnostics-%s.json", self->workspace->out, id);
    return qd_json_save(path, diagnostics, err) ? qd_format("%s", path) : NULL;
}

static bool deliver(run *self, qd_error *err) {
    const qd_making *making = &self->making;
    const char *artifact = qd_json_string(making->job, "artifact");
    json_auto_t *diagnostics =
        qd_diagnostics_fetch(self->connection, making->job, making->evaluation, err);
    json_auto_t *figures = qd_diagnostics_figures(diagnostics);
    json_auto_t *record =
        diagnostics ? qd_connection_get(self->connection, "artifact", artifact, "", err) : NULL;
    bool has_text = !json_equal(figures, diagnostics);
    QD_AUTOFREE char *place = record && has_text ? keep_diagnostics(self, diagnostics, err) : NULL;
    if (!record || (has_text && !place))
        return false;
    if (!qd_download_artifact(self->connection, self->workspace, record, figures, err))
        return false;
    self->outcome =
        json_pack("{so* sI sf sO sO* sO* sO so*}", "out", json_string(self->workspace->out),
                  "bytes", qd_json_integer(record, "bytes"), "bits_per_weight",
                  qd_json_real(record, "bits_per_weight"), "job", making->job, "evaluate_job",
                  making->evaluation, "publish_job", making->publication, "diagnostics",
                  diagnostics, "full_diagnostics", json_string(place));
    return true;
}

/* An artifact that was made is delivered, whatever failed after it. */
static bool make_and_deliver(run *self, bool afresh, qd_error *err) {
    qd_error failure;
    if (qd_making_run(&self->making, &self->inputs, afresh, &failure))
        return deliver(self, err);
    if (qd_json_string(self->making.job, "artifact") && !qd_interrupted() && !deliver(self, err)) {
        qd_screen_line(stderr, "%s", failure.message);
        return false;
    }
    *err = failure;
    if (self->outcome)
        qd_error_prefix(err, "The artifact is in %s, but the rest was not done",
                        self->workspace->out);
    return false;
}

/* An artifact that arrives spoilt in two runs is made again, which mends the stored files. One
 * run is too little to go by, since the link may be at fault. */
static bool make_out(run *self, qd_error *err) {
    if (make_and_deliver(self, false, err))
        return true;
    const char *artifact = qd_json_string(self->making.job, "artifact");
    if (err->code != QD_DAMAGED || !artifact || self->outcome)
        return false;
    if (!qd_json_is(self->workspace->notes, "spoilt", artifact)) {
        qd_workspace_note(self->workspace, "spoilt", json_string(artifact), err);
        return false;
    }
    qd_screen_line(stderr, "The server's copy of the artifact is damaged, so it is made again.");
    return make_and_deliver(self, true, err);
}

/* By the verdicts, since a job that is told to publish a miss succeeds. */
static bool check_gates(const run *self, qd_error *err) {
    const json_t *judge = self->making.evaluation ? self->making.evaluation : self->making.job;
    const char *detail = qd_json_string(json_object_get(judge, "error"), "detail");
    const json_t *diagnostics = json_object_get(self->outcome, "diagnostics");
    return !qd_gates_missed(json_object_get(diagnostics, "gates")) ||
           qd_fail(err, QD_GATE_MISSED, "%s", detail ? detail : "A gate was missed.");
}

bool qd_client_quantize(const qd_cli_options *options, qd_error *err) {
    run self = {.value = options->value};
    json_auto_t *request = qd_client_request(options, err);
    qd_interrupt_catch();
    bool ok = request && qd_inputs_read(&self.inputs, options, request, err) &&
              open_workspace(&self, err) && reach_server(&self, err) && supply_inputs(&self, err) &&
              make_out(&self, err);
    qd_screen_clear();
    qd_connection_free(self.connection);
    qd_own_server_stop(self.server);
    qd_workspace_close(self.workspace,
                       !ok && self.workspace &&
                           (self.begun || !self.workspace->fresh || qd_interrupted()));
    if (self.outcome)
        (self.value[QD_CLI_JSON] ? qd_summary_print_json : qd_summary_print)(self.outcome);
    ok = ok && check_gates(&self, err);
    qd_inputs_free(&self.inputs);
    qd_making_free(&self.making);
    json_decref(self.outcome);
    qd_screen_disarm(err->message);
    return ok;
}

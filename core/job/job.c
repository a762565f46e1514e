/* The entry points of job.h, other than planning and the self-test. */
#include "core/job/job.h"

#include <unistd.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/job/gates.h"
#include "core/job/host_gpu.h"
#include "core/job/options.h"
#include "core/job/selftest.h"
#include "core/job/worker.h"
#include "core/job/workspace.h"
#include "core/model/adapter.h"
#include "kernels/module.h"

static bool check_tokenizer(const char *folder, qd_checkpoint *checkpoint, qd_error *err) {
    qd_tokenizer *tokenizer = qd_tokenizer_open(folder, err);
    if (!tokenizer)
        return false;
    qd_arch *arch = &checkpoint->weights.arch;
    bool ok = qd_tokenizer_check_fit(tokenizer, arch->vocabulary, checkpoint->warnings, err) &&
              (checkpoint->undecided || qd_find_mask_token(arch, tokenizer, err));
    qd_tokenizer_free(tokenizer);
    return ok;
}

json_t *qd_job_check_checkpoint(const char *folder, qd_error *err) {
    if (qd_origin_is_adapter(folder))
        return qd_adapter_describe(folder, err);
    qd_checkpoint *checkpoint =
        qd_origin_open((qd_origin){.folder = folder, .tentative = true}, err);
    if (!checkpoint)
        return NULL;
    qd_arch *arch = &checkpoint->weights.arch;
    json_t *description = NULL;
    if (check_tokenizer(folder, checkpoint, err) && qd_checkpoint_check(checkpoint, err))
        description = json_pack(
            "{s:s*, s:I, s:s, s:i, s:i, s:O*}", "family",
            checkpoint->undecided ? NULL : arch->family->name, "parameters",
            (json_int_t)qd_checkpoint_parameters(checkpoint), "dtype",
            qd_type_torch_name(checkpoint->type), "layers", arch->layers, "context", arch->context,
            "warnings", json_array_size(checkpoint->warnings) ? checkpoint->warnings : NULL);
    qd_weights_close(&checkpoint->weights);
    return description;
}

json_t *qd_job_schema(void) {
    return qd_options_schema();
}

json_t *qd_job_capabilities(void) {
    json_t *families = json_array();
    for (size_t i = 0; i < qd_family_count; i++)
        json_array_append_new(families, json_string(qd_families[i].name));
    return json_pack("{s:o, s:o, s:o, s:o}", "methods", qd_option_choices("method"), "schemes",
                     qd_option_choices("scheme"), "families", families, "formats",
                     qd_option_choices("format"));
}

/* Where it has none, *why says what is missing. */
static bool list_devices(json_t *devices, const char *kind, qd_error *why) {
    const char *cause = NULL;
    const qd_ops *ops = qd_backend_load(kind, &cause);
    if (!ops)
        return strcmp(kind, "cpu") == 0
                   ? qd_fail(why, QD_DEVICE, "%s", cause)
                   : qd_fail(
                         why, QD_DEVICE,
                         "its back end cannot be loaded (%s), which takes a build made with nvcc, "
                         "and the CUDA Toolkit's libraries",
                         qd_path_name(cause));
    int count = ops->count(&cause);
    for (int index = 0; index < count; index++) {
        char name[128];
        json_int_t bytes = ops->describe(index, name, sizeof name);
        json_t *id =
            strcmp(kind, "cpu") == 0 ? json_string(kind) : json_sprintf("%s:%d", kind, index);
        json_array_append_new(devices,
                              json_pack("{s:o, s:s, s:I, s:s*}", "id", id, "name", name,
                                        "memory_bytes", bytes, "reason", ops->why_unfit(index)));
    }
    return count || qd_fail(why, QD_DEVICE, "%s", cause);
}

json_t *qd_job_devices(void) {
    json_t *devices = json_array();
    qd_error why;
    const char *hint;
    if (!list_devices(devices, "cpu", &why))
        json_array_append_new(devices, json_pack("{s:s, s:s, s:n, s:s}", "id", "cpu", "name", "CPU",
                                                 "memory_bytes", "reason", why.message));
    if (!list_devices(devices, "cuda", &why) && qd_host_has_gpu(&hint))
        json_array_append_new(devices, json_pack("{s:s, s:s, s:n, s:s++}", "id", "cuda", "name",
                                                 "NVIDIA GPU", "memory_bytes", "reason",
                                                 hint ? hint : "", hint ? "; " : "", why.message));
    return devices;
}

json_t *qd_job_free_memory(const char *id, void (*fault)(bool, const char *), qd_error *err) {
    qd_device *device = qd_device_open(id, false, fault, err);
    json_t *memory =
        device ? json_pack("{s:I}", "free_bytes", (json_int_t)device->ops->free_bytes()) : NULL;
    qd_device_close(device);
    return memory;
}

/* `result` may be NULL, or `err`, but not both. A helper's failure goes only to the log. */
static bool write_result(const qd_worker *w, json_t *result, const qd_error *err) {
    if (w->team.member && err)
        fprintf(stderr, "quantd: The job goes on without %s: %s\n", qd_team_device(&w->team),
                err->message);
    if (w->team.member)
        return !err;
    json_t *error =
        err ? json_pack("{s:s, s:s}", "code", qd_code_name(err->code), "detail", err->message)
            : NULL;
    json_auto_t *outcome = json_pack("{s:o*, s:O*}", "error", error, "result", result);
    QD_AUTOFREE char *path = qd_worker_path(w, "result.json");
    qd_error problem;
    bool written = qd_json_save(path, outcome, &problem);
    if (err)
        fprintf(stderr, "quantd: %s\n", err->message);
    if (!written)
        fprintf(stderr, "quantd: %s\n", problem.message);
    return !err && written;
}

/* Ends a job that has started. An artifact that was made is delivered, whatever came after. */
static bool conclude(qd_worker *w, bool ok, qd_error *err) {
    qd_terms_await(w->terms); /* damage would be the cause of any other failure */
    ok = qd_announce_artifact(w, ok ? err : &(qd_error){0}) && ok;
    bool judged = json_object_get(w->result, "gates");
    ok = ok && (w->team.member || qd_gates_conclude(w));
    return write_result(w, ok || judged ? w->result : NULL, ok ? NULL : err);
}

static qd_worker *running; /* a process runs one job */

static void end_on_fault(bool out_of_memory, const char *message) {
    qd_error err;
    if (out_of_memory)
        qd_error_set(
            &err, QD_NO_MEMORY,
            "Out of memory: %s. Set memory_limit to what the device can really give, which "
            "keeps the finished work, or lower calibration.batch, calibration.length or "
            "evaluation.length.",
            message);
    else
        qd_error_set(&err, QD_DEVICE, "The job stopped on a fault: %s.", message);
    conclude(running, false, &err);
    _exit(1);
}

static void end_unverified(const qd_error *err) {
    write_result(running, NULL, err);
    _exit(1);
}

static bool read_plan(qd_worker *w) {
    QD_AUTOFREE char *plan = qd_worker_path(w, "job.json");
    w->plan = qd_json_load(plan, JSON_ALLOW_NUL, w->err);
    w->options = w->plan ? qd_options_read(json_object_get(w->plan, "request"), w->err) : NULL;
    if (qd_json_is(w->options, "type", "import") || qd_json_is(w->options, "type", "publish"))
        return qd_fail(w->err, QD_INVALID, "Only the server imports and publishes.");
    return w->options != NULL;
}

static void close_worker(qd_worker *w) {
    qd_terms_free(w->terms);
    qd_team_disband(&w->team);
    if (w->events)
        fclose(w->events);
    qd_tokenizer_free(w->tokenizer);
    free(w->tokenizer_folder);
    free(w->source_folder);
    free(w->adapter_folder);
    qd_corpus_free(w->corpus);
    qd_corpus_free(w->evaluation_corpus);
    qd_device_close(w->device);
    json_decref(w->plan);
    json_decref(w->options);
    json_decref(w->result);
    json_decref(w->diagnostics);
    json_decref(w->warnings);
}

bool qd_job_check(const char *folder, qd_error *err) {
    qd_worker w = {.folder = folder, .result = json_object(), .err = err};
    qd_survey survey;
    bool ok = read_plan(&w) && qd_worker_survey(&w, &survey);
    close_worker(&w);
    return ok;
}

json_t *qd_job_estimate(const char *folder, const char *device, qd_error *err) {
    qd_worker w = {.folder = folder, .result = json_object(), .warnings = json_array(), .err = err};
    QD_AUTOFREE char *cache = qd_worker_cache_folder(&w);
    qd_rates rates;
    qd_survey survey;
    bool ok = read_plan(&w) && qd_worker_survey(&w, &survey) && qd_folder_make(cache, err) &&
              qd_rates_obtain(&rates, cache, device, qd_json_flag(w.options, "exact"), err);
    json_t *estimate = ok ? qd_estimate(&survey, &rates) : NULL;
    if (estimate) {
        json_object_set_new(json_object_get(estimate, "estimate"), "workspace_bytes",
                            json_integer(qd_workspace_bytes(&survey, &rates)));
        json_object_set(estimate, "expected", w.result);
        json_object_set(estimate, "warnings", w.warnings);
    }
    close_worker(&w);
    return estimate;
}

static bool start(qd_worker *w, const char *device) {
    QD_AUTOFREE char *events = qd_worker_path(w, "events.jsonl");
    QD_AUTOFREE char *work = qd_worker_path(w, "work");
    QD_AUTOFREE char *diagnostics = qd_worker_path(w, "diagnostics.json");
    if (read_plan(w))
        w->terms = qd_terms_open(w->folder, w->options, json_object_get(w->plan, "inputs"), w->err);
    if (!w->terms || !qd_folder_make(work, w->err))
        return false;
    w->cost_ahead = qd_json_real(json_object_get(w->plan, "costs"), "total");
    w->diagnostics_revision = qd_path_exists(diagnostics);
    w->team = qd_team_form(device);
    if (!w->team.member && !(w->events = fopen(events, "ae")))
        return qd_fail_errno(w->err, "Cannot open events.jsonl");
    if (!w->team.member)
        qd_terms_verify(w->terms, end_unverified);
    if (!qd_team_check_alike(&w->team, w->err))
        return false;
    w->diagnostics = w->diagnostics_revision ? qd_json_load(diagnostics, 0, w->err) : json_object();
    if (w->diagnostics)
        w->device = qd_device_open(qd_team_device(&w->team), qd_json_flag(w->options, "exact"),
                                   end_on_fault, w->err);
    if (!w->device || !qd_selftest_trust(w->device, w->err))
        return false;
    const json_t *estimate = json_object_get(w->plan, "estimate");
    qd_needs needs = {qd_json_integer(w->options, "memory_limit"),
                      qd_json_integer(estimate, "least_device_bytes"),
                      qd_json_integer(estimate, "workspace_bytes")};
    qd_device_budget(w->device, needs, qd_json_integer(estimate, "device_bytes"));
    return true;
}

bool qd_job_run(const char *folder, const char *device) {
    static bool (*const runners[])(qd_worker *) = {qd_run_quantize, qd_run_probe, qd_run_evaluate,
                                                   qd_run_generate};
    qd_error err = {0};
    qd_worker w = {folder, .result = json_object(), .err = &err};
    running = &w;
    bool started = start(&w, device);
    bool ok = started && runners[qd_option_choice(w.options, "type")](&w);
    if (ok)
        qd_worker_finish(&w);
    qd_terms_await(w.terms);
    ok = started ? conclude(&w, ok, &err) : write_result(&w, NULL, &err);
    close_worker(&w);
    running = NULL;
    return ok;
}

#include "core/worker/run.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/selftest/selftest.h"
#include "core/worker/export.h"
#include "core/worker/judge.h"
#include "core/worker/progress.h"
#include "core/worker/provenance.h"
#include "core/worker/run_evaluate.h"
#include "core/worker/run_generate.h"
#include "core/worker/run_probe.h"
#include "core/worker/run_quantize.h"
#include "core/worker/team.h"
#include "core/worker/worker.h"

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
    json_auto_t *outcome = json_pack("{s:o*, s:O*, s:I}", "error", error, "result", result,
                                     "device_bytes", (json_int_t)(w->device ? w->device->peak : 0));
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
    qd_provenance_await(w->provenance); /* damage would be the cause of any other failure */
    ok = qd_announce_artifact(w, ok ? err : &(qd_error){0}) && ok;
    bool judged = json_object_get(w->result, "gates");
    ok = ok && (w->team.member || qd_judge_conclude(w));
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

static bool start(qd_worker *w, const char *device) {
    QD_AUTOFREE char *events = qd_worker_path(w, "events.jsonl");
    QD_AUTOFREE char *work = qd_worker_path(w, "work");
    QD_AUTOFREE char *diagnostics = qd_worker_path(w, "diagnostics.json");
    if (qd_worker_read_plan(w))
        w->provenance =
            qd_provenance_open(w->folder, &w->options, json_object_get(w->plan, "inputs"), w->err);
    if (!w->provenance || !qd_folder_make(work, w->err))
        return false;
    w->cost_ahead = qd_json_real(json_object_get(w->plan, "costs"), "total");
    w->diagnostics_revision = qd_path_exists(diagnostics);
    w->team = qd_team_form(device);
    if (!w->team.member && !(w->events = fopen(events, "ae")))
        return qd_fail_errno(w->err, "Cannot open events.jsonl");
    if (!w->team.member)
        qd_provenance_verify(w->provenance, end_unverified);
    if (!qd_team_check_alike(&w->team, w->err))
        return false;
    w->diagnostics = w->diagnostics_revision ? qd_json_load(diagnostics, 0, w->err) : json_object();
    if (w->diagnostics)
        w->device =
            qd_device_open(qd_team_device(&w->team), w->options.exact, end_on_fault, w->err);
    if (!w->device || !qd_selftest_trust(w->device, w->err))
        return false;
    const json_t *estimate = json_object_get(w->plan, "estimate");
    const json_t *costs = json_object_get(w->plan, "costs");
    qd_needs needs = {.limit = w->options.memory_limit,
                      .least = qd_json_integer(estimate, "least_device_bytes"),
                      .whole = qd_json_integer(costs, "whole_bytes"),
                      .workspace = qd_json_integer(estimate, "workspace_bytes")};
    qd_device_budget(w->device, needs, qd_json_integer(costs, "roomy_bytes"));
    return true;
}

static bool run_type(qd_worker *w) {
    switch (w->options.type) {
    case QD_QUANTIZE:
        return qd_run_quantize(w);
    case QD_PROBE:
        return qd_run_probe(w);
    case QD_EVALUATE:
        return qd_run_evaluate(w);
    case QD_GENERATE:
        return qd_run_generate(w);
    case QD_IMPORT:
    case QD_PUBLISH:
        break; /* refused with the plan */
    }
    abort();
}

bool qd_job_run(const char *folder, const char *device) {
    qd_error err = {0};
    qd_worker w = {.folder = folder, .result = json_object(), .err = &err};
    running = &w;
    bool started = start(&w, device);
    bool ok = started && run_type(&w);
    if (ok)
        qd_worker_finish(&w);
    qd_provenance_await(w.provenance);
    ok = started ? conclude(&w, ok, &err) : write_result(&w, NULL, &err);
    qd_worker_close(&w);
    running = NULL;
    return ok;
}

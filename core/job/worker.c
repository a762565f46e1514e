/* A worker's events and diagnostics. */
#include "core/job/worker.h"

#include <fnmatch.h>
#include <stdarg.h>

#include "core/base/clock.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/job/identity.h"

char *qd_worker_path(const qd_worker *w, const char *name) {
    return qd_format("%s/%s", w->folder, name);
}

json_t *qd_worker_input(const qd_worker *w, const char *role) {
    return json_object_get(json_object_get(w->plan, "inputs"), role);
}

void qd_worker_emit(qd_worker *w, json_t *event) {
    if (w->events) {
        json_dumpf(event, w->events, JSON_COMPACT);
        fputc('\n', w->events);
        fflush(w->events);
    }
    json_decref(event);
}

void qd_worker_warn(qd_worker *w, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    json_t *message = json_vsprintf(format, arguments);
    va_end(arguments);
    json_array_append(w->warnings, message);
    qd_worker_emit(w, json_pack("{s:s, s:o}", "type", "warning", "message", message));
}

void qd_worker_warn_all(qd_worker *w, const json_t *warnings) {
    for (size_t i = 0; i < json_array_size(warnings); i++)
        qd_worker_warn(w, "%s", json_string_value(json_array_get(warnings, i)));
}

/* Seconds taken per second estimated. It starts at 1, and the first few seconds move it gently. */
static double pace_of(const qd_worker *w) {
    double doubt = qd_json_real(json_object_get(w->plan, "costs"), "total") / 20;
    return doubt > 0 ? (w->timed_seconds + doubt) / (w->timed_cost + doubt) : NAN;
}

/* Only work between two reports is timed, so what is skipped or reused does not set the pace. */
static void report_progress(void *context, int64_t done, int64_t total) {
    qd_worker *w = context;
    qd_running_part *part = &w->part;
    double now = qd_seconds_now(), share = (double)done / (double)total;
    if (part->total && now - part->last_time < 0.25 && done < total)
        return;
    if (part->total) {
        w->timed_seconds += now - part->last_time;
        w->timed_cost += (share - part->last_share) * part->cost;
    }
    *part = (qd_running_part){part->stage, part->cost, now, share, total};
    double cost_left = (1 - share) * part->cost + w->cost_ahead;
    double left = cost_left > 0 || done < total ? pace_of(w) * cost_left : 0;
    if (w->evaluation_cost > 0) { /* each part counts from 0, and the stage must not go back */
        total = 1000;
        done = llround((double)total * fmax(1 - cost_left / w->evaluation_cost, 0));
    }
    qd_worker_emit(w, json_pack("{s:s, s:s, s:I, s:I, s:o, s:i}", "type", "progress", "stage",
                                part->stage, "done", (json_int_t)done, "total", (json_int_t)total,
                                "seconds_left", qd_json_number(ceil(left)), "diagnostics_revision",
                                w->diagnostics_revision));
}

qd_progress qd_worker_begin(qd_worker *w, qd_part_kind part) {
    const json_t *costs = json_object_get(json_object_get(w->plan, "costs"), "parts");
    w->part =
        (qd_running_part){qd_part_stage(part), json_number_value(json_array_get(costs, part))};
    if (part >= QD_PART_TEACHER_TEXT)
        w->evaluation_cost = fmax(w->evaluation_cost, w->cost_ahead);
    w->cost_ahead = fmax(w->cost_ahead - w->part.cost, 0);
    return (qd_progress){report_progress, w};
}

void qd_worker_finish(qd_worker *w) {
    w->cost_ahead = 0;
    if (w->part.stage)
        report_progress(w, QD_MAX(w->part.total, 1), QD_MAX(w->part.total, 1));
}

char *qd_worker_cache_folder(const qd_worker *w) {
    QD_AUTOFREE char *cache = qd_worker_path(w, "cache");
    return qd_worker_path(w, qd_path_exists(cache) ? "cache" : "work");
}

char *qd_worker_cache_path(qd_worker *w, const char *kind, json_t *key) {
    qd_digest program = {0};
    int64_t size;
    bool known = qd_file_hash("/proc/self/exe", &program, &size, w->err);
    json_auto_t *whole =
        json_pack("[o, s, s, b]", key, program.hex, w->device->name, w->device->exact);
    QD_AUTOFREE char *cache = qd_worker_cache_folder(w);
    return known ? qd_format("%s/%s-%s", cache, kind, qd_digest_of(whole).hex) : NULL;
}

json_t *qd_worker_teacher_key(const qd_worker *w) {
    return json_pack("{s:O*, s:O*, s:O*, s:O*}", "checkpoint",
                     json_object_get(qd_worker_input(w, "checkpoint"), "sha256"), "adapter",
                     json_object_get(qd_worker_input(w, "adapter"), "sha256"), "family",
                     json_object_get(w->options, "family"), "router_sharpness",
                     json_object_get(w->options, "router_sharpness"));
}

bool qd_worker_may_share(qd_worker *w) {
    qd_terms_await(w->terms);
    return !w->team.member;
}

char *qd_block_report_path(const char *folder, int32_t block) {
    return qd_format("%s/work/block-%d.json", folder, block);
}

bool qd_path_is_partial(const char *path) {
    return fnmatch("*.partial-??????", path, 0) == 0;
}

char *qd_worker_journal(const qd_worker *w, const char *name) {
    return qd_format("%s/work/%s.journal", w->folder, name);
}

bool qd_worker_trace(qd_worker *w, qd_trace *trace, const char *path, qd_model *model,
                     qd_part_kind part) {
    qd_progress progress = qd_worker_begin(w, part);
    if (qd_path_exists(path))
        return qd_trace_load(trace, path, w->err);
    QD_AUTOFREE char *journal = qd_worker_journal(w, qd_path_name(path));
    qd_trace_run(trace, model, journal, progress);
    return !qd_worker_may_share(w) || qd_trace_save(trace, path, w->err);
}

bool qd_worker_publish(qd_worker *w, json_t *parts) {
    json_object_update_new(w->diagnostics, parts);
    w->diagnostics_revision++;
    QD_AUTOFREE char *path = qd_worker_path(w, "diagnostics.json");
    return w->team.member || qd_json_save(path, w->diagnostics, w->err);
}

json_t *qd_worker_layers(qd_worker *w, const qd_arch *arch) {
    if (!json_object_get(w->diagnostics, "layers")) {
        json_t *layers = json_array();
        for (int32_t i = 0; i < qd_block_count(arch); i++) {
            qd_layer_range range = qd_block_layers(arch, i);
            json_array_append_new(
                layers, json_pack("{s:i, s:i}", "layer", range.first, "count", range.count));
        }
        json_object_set_new(w->diagnostics, "layers", layers);
    }
    return json_object_get(w->diagnostics, "layers");
}

/* A worker's events and diagnostics. */
#include "core/job/worker.h"

#include <stdarg.h>
#include <time.h>

#include "core/base/json.h"
#include "core/base/memory.h"

char *qd_worker_path(const qd_worker *w, const char *name) {
    return qd_format("%s/%s", w->folder, name);
}

json_t *qd_worker_input(const qd_worker *w, const char *role) {
    return json_object_get(json_object_get(w->plan, "inputs"), role);
}

void qd_worker_emit(qd_worker *w, json_t *event) {
    json_dumpf(event, w->events, JSON_COMPACT);
    fputc('\n', w->events);
    fflush(w->events);
    json_decref(event);
}

void qd_worker_warn(qd_worker *w, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    qd_worker_emit(
        w, json_pack("{s:s, s:o}", "type", "warning", "message", json_vsprintf(format, arguments)));
    va_end(arguments);
}

static double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* The clock starts at a stage's first report, so what a resumed job skips does not set the pace. */
static void report_progress(void *context, int64_t done, int64_t total) {
    qd_worker *w = context;
    qd_stage *stage = &w->stage;
    stage->total = total;
    double now = seconds_now(), share = (double)done / (double)total;
    if (!stage->start_time) {
        stage->start_time = now;
        stage->start_share = share;
    } else if (now - stage->last_time < 0.25 && done < total) {
        return;
    }
    stage->last_time = now;
    double pace = (now - stage->start_time) / ((share - stage->start_share) * stage->cost);
    double cost_left = (1 - share) * stage->cost + w->cost_ahead;
    double left = cost_left > 0 || done < total ? pace * cost_left : 0;
    qd_worker_emit(w, json_pack("{s:s, s:s, s:I, s:I, s:o}", "type", "progress", "stage",
                                stage->name, "done", (json_int_t)done, "total", (json_int_t)total,
                                "seconds_left", qd_json_number(ceil(left))));
}

qd_progress qd_worker_stage(qd_worker *w, const char *name, double cost) {
    w->stage = (qd_stage){name, cost};
    w->cost_ahead = fmax(w->cost_ahead - cost, 0);
    return (qd_progress){report_progress, w};
}

void qd_worker_finish(qd_worker *w) {
    w->cost_ahead = 0;
    if (w->stage.total)
        report_progress(w, w->stage.total, w->stage.total);
}

char *qd_worker_cache_path(qd_worker *w, const char *kind, json_t *key) {
    qd_digest program = {0};
    int64_t size;
    bool known = qd_file_hash("/proc/self/exe", &program, &size, w->err);
    json_auto_t *whole =
        json_pack("[o, s, s, b]", key, program.hex, w->device->name, w->device->exact);
    QD_AUTOFREE char *text = json_dumps(whole, 0);
    QD_AUTOFREE char *cache = qd_worker_path(w, "cache");
    return !known ? NULL
                  : qd_format("%s/%s/%s-%s", w->folder, qd_path_exists(cache) ? "cache" : "work",
                              kind, qd_hash(text, strlen(text)).hex);
}

bool qd_worker_publish(qd_worker *w, json_t *parts) {
    json_object_update_new(w->diagnostics, parts);
    QD_AUTOFREE char *path = qd_worker_path(w, "diagnostics.json");
    return qd_json_save(path, w->diagnostics, w->err);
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

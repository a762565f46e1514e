#include "core/worker/progress.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "core/base/clock.h"
#include "core/base/json.h"
#include "core/worker/events.h"

const char *qd_part_stage(qd_part_kind part) {
    assert(part < QD_PARTS);
    switch (part) {
    case QD_PART_PROBE:
        return "probe";
    case QD_PART_PRICE:
        return "price";
    case QD_PART_CALIBRATE:
        return "calibrate";
    case QD_PART_EXPORT:
        return "export";
    case QD_PART_GENERATE:
        return "generate";
    default:
        return "evaluate";
    }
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
    *part = (qd_running_part){.stage = part->stage,
                              .cost = part->cost,
                              .last_time = now,
                              .last_share = share,
                              .total = total};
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
    if (w->count_part) {
        w->count_part(w, (int)part);
        return (qd_progress){0};
    }
    const json_t *costs = json_object_get(json_object_get(w->plan, "costs"), "parts");
    w->part = (qd_running_part){.stage = qd_part_stage(part),
                                .cost = json_number_value(json_array_get(costs, part))};
    if (strcmp(w->part.stage, "evaluate") == 0)
        w->evaluation_cost = fmax(w->evaluation_cost, w->cost_ahead);
    w->cost_ahead = fmax(w->cost_ahead - w->part.cost, 0);
    return (qd_progress){.report = report_progress, .context = w};
}

void qd_worker_finish(qd_worker *w) {
    w->cost_ahead = 0;
    if (w->part.stage)
        report_progress(w, QD_MAX(w->part.total, 1), QD_MAX(w->part.total, 1));
}

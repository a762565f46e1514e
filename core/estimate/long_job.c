#include "core/estimate/long_job.h"

#include <string.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/plan/plan.h"

enum { DAY = 24 * 60 * 60 };

/* The options that a section's time grows with. */
static const char *const sizes[] = {"samples", "length",        "epochs", "window",
                                    "steps",   "prompt_length", "draws"};

static const char *longest_stage(json_t *stages) {
    const char *longest = NULL, *stage;
    const json_t *seconds;
    json_object_foreach (stages, stage, seconds)
        if (!longest || json_number_value(seconds) > qd_json_real(stages, longest))
            longest = stage;
    return longest;
}

/* The section's sizes at the least effort, had the user given none. NULL if they do not fit. */
static json_t *least_sizes(const json_t *request, const char *section, const qd_catalog *catalog) {
    json_auto_t *lean = json_deep_copy(request);
    for (size_t i = 0; i < QD_COUNT(sizes); i++)
        json_object_del(json_object_get(lean, section), sizes[i]);
    if (!qd_json_is(lean, "type", "probe"))
        json_object_set_new(lean, "effort", json_string("quick"));
    json_auto_t *plan = qd_job_plan(lean, catalog, &(qd_error){0});
    return json_incref(json_object_get(json_object_get(plan, "request"), section));
}

/* Goes by the size that is furthest above its least. */
static char *advice_on(const json_t *plan, const json_t *request, const char *section,
                       const qd_catalog *catalog) {
    const json_t *planned = json_object_get(json_object_get(plan, "request"), section);
    if (!planned)
        return qd_format("Give it a quicker device, or more with \"devices\"");
    json_auto_t *least = least_sizes(request, section, catalog);
    const char *key = qd_json_integer(planned, "samples") ? "samples" : "domain_tokens";
    double most = 1;
    for (size_t i = 0; i < QD_COUNT(sizes); i++) {
        double lean = qd_json_real(least, sizes[i]);
        if (lean > 0 && qd_json_real(planned, sizes[i]) / lean > most) {
            most = qd_json_real(planned, sizes[i]) / lean;
            key = sizes[i];
        }
    }
    bool follows_effort = most > 1 && !qd_json_real(json_object_get(request, section), key) &&
                          !qd_json_is(request, "effort", "quick");
    return follows_effort ? qd_format("Set effort to quick")
                          : qd_format("Lower %s.%s, which is %lld,", section, key,
                                      qd_json_integer(planned, key));
}

void qd_warn_of_long_job(json_t *plan, const json_t *request, const qd_catalog *catalog) {
    const json_t *estimate = json_object_get(plan, "estimate");
    double seconds = qd_json_real(estimate, "seconds");
    if (seconds <= DAY)
        return;
    json_t *stages = json_object_get(estimate, "stage_seconds");
    const char *stage = longest_stage(stages);
    const char *section = strcmp(stage, "evaluate") == 0 ? "evaluation"
                          : strcmp(stage, "probe") == 0  ? "probe"
                                                         : "calibration";
    QD_AUTOFREE char *advice = qd_json_is(request, "type", "generate")
                                   ? qd_format("Lower window, or give fewer prompts,")
                                   : advice_on(plan, request, section, catalog);
    json_array_append_new(
        json_object_get(plan, "warnings"),
        json_sprintf("This job would take over a day: about %.1f days, %.0f%% of it in the stage "
                     "%s. %s to shorten it most.",
                     seconds / DAY, 100 * qd_json_real(stages, stage) / seconds, stage, advice));
}

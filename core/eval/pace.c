#include "core/eval/pace.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/eval/statistics.h"

/* A server stops after the block that has an end token. */
static double pace_of(const qd_trace *trace, int32_t prompt) {
    const qd_commit *commits = qd_trace_window(trace, prompt);
    int32_t extent = qd_trace_reach(trace, prompt, QD_NEVER), last = 0;
    while (last < extent - 1 &&
           !qd_arch_ends_with(trace->arch, qd_trace_token(trace, prompt, last, QD_NEVER)))
        last++;
    int32_t tokens = qd_trace_reach(trace, prompt, commits[last].opened);
    return (double)tokens / (tokens < extent ? commits[tokens].opened : trace->steps[prompt]);
}

/* The share of the windows' positions that end with another token than was committed. */
static double rewritten_share(const qd_trace *trace) {
    double count = 0;
    for (int32_t prompt = 0; prompt < trace->prompts->count; prompt++)
        for (int32_t i = 0; i < trace->settings.window; i++)
            count += qd_trace_token(trace, prompt, i, QD_NEVER) !=
                     qd_trace_window(trace, prompt)[i].token;
    return count / trace->prompts->count / trace->settings.window;
}

json_t *qd_tokens_per_step(const qd_trace *teacher, const qd_trace *quantized) {
    size_t count = (size_t)teacher->prompts->count;
    QD_AUTOFREE double *before = QD_NEW(double, count);
    QD_AUTOFREE double *after = QD_NEW(double, count);
    for (size_t i = 0; i < count; i++) {
        before[i] = pace_of(teacher, (int32_t)i);
        after[i] = pace_of(quantized, (int32_t)i);
    }
    json_t *part =
        json_pack("{s:I, s:f, s:f, s:o, s:o, s:o}", "sequences", (json_int_t)count, "teacher",
                  qd_mean(before, count), "quantized", qd_mean(after, count), "teacher_interval",
                  qd_interval_json(before, count), "interval", qd_interval_json(after, count),
                  "per_sequence", qd_json_numbers(after, count));
    if (qd_rewrites(teacher->settings.policy))
        json_object_set_new(part, "rewritten",
                            json_pack("{s:f, s:f}", "teacher", rewritten_share(teacher),
                                      "quantized", rewritten_share(quantized)));
    return part;
}

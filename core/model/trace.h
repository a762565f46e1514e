/* A record of how a diffusion model decoded some prompts, from which any state can be rebuilt. */
#pragma once

#include "core/model/denoise.h"

/* One slot. The last three count the steps after its commit, if the decoding revisits commits. */
typedef struct {
    int32_t token, step;
    float log_prob, margin; /* when it was committed */
    int32_t later_steps, disagreements;
    int32_t lag; /* (the last step whose top token was another) + 1 - step, or 0 */
} qd_commit;

/* Call for each step after the commit, in order. */
static inline void qd_commit_note(qd_commit *commit, int32_t top_token) {
    commit->later_steps++;
    if (top_token != commit->token) {
        commit->disagreements++;
        commit->lag = commit->later_steps + 1;
    }
}

typedef struct {
    const qd_arch *arch;
    const qd_sequences *prompts;
    qd_decoding settings;
    qd_commit *commits; /* per slot */
    float *hidden;      /* per slot, what the head read at its commit; may be NULL */
} qd_trace;

/* An empty one, to be run or loaded. Borrows `prompts`. */
qd_trace qd_trace_new(const qd_arch *arch, const qd_sequences *prompts, qd_decoding settings,
                      bool keep_hidden);
/* Keeping hidden states needs a decoding that revisits commits. `journal` is a qd_watcher's. */
void qd_trace_run(qd_trace *trace, qd_model *model, const char *journal, qd_progress progress);
void qd_trace_free(qd_trace *trace);

static inline size_t qd_trace_slots(const qd_trace *trace) {
    return (size_t)trace->prompts->count * (size_t)trace->settings.window;
}

static inline const qd_commit *qd_trace_window(const qd_trace *trace, int32_t prompt) {
    return trace->commits + (int64_t)prompt * trace->settings.window;
}

/* Appends a prompt's canvas as it stood before `step`. */
void qd_trace_state(qd_sequences *canvas, const qd_trace *trace, int32_t prompt, int32_t step);

/* In the byte order and layout of this build, for a cache. */
bool qd_trace_save(const qd_trace *trace, const char *path, qd_error *err);
bool qd_trace_load(qd_trace *trace, const char *path, qd_error *err);

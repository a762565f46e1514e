/* A record of how a diffusion model decoded some prompts, from which any state can be rebuilt. */
#pragma once

#include "core/model/denoise.h"
#include "core/model/prefix_cache.h"

/* One slot. The three after `margin` count the steps after its commit for which it stayed open, if
 * the decoding revisits commits. */
typedef struct {
    int32_t token, step;
    float log_prob, margin; /* when it was committed */
    int32_t later_steps, disagreements;
    int32_t lag;    /* (the last step whose top token was another) + 1 - step, or 0 */
    int32_t opened; /* the step at which its block began */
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
    int32_t *steps;     /* that each prompt took */
    /* Only where tokens are rewritten: per slot, its token after each step from its commit on. */
    int32_t *versions;
} qd_trace;

/* An empty one, to be run or loaded. Borrows `prompts`. */
qd_trace qd_trace_new(const qd_arch *arch, const qd_sequences *prompts, qd_decoding settings,
                      bool keep_hidden);
/* Keeping hidden states needs a decoding that revisits commits. `journal` is a qd_watcher's. */
void qd_trace_run(qd_trace *trace, qd_model *model, const char *journal, qd_progress progress);
void qd_trace_free(qd_trace *trace);

static inline int32_t qd_trace_room(const qd_trace *trace) {
    return qd_window_room(trace->arch, trace->settings.window);
}

static inline const qd_commit *qd_trace_window(const qd_trace *trace, int32_t prompt) {
    return trace->commits + (int64_t)prompt * qd_trace_room(trace);
}

/* What a position held before `step`, which may be QD_NEVER. */
int32_t qd_trace_token(const qd_trace *trace, int32_t prompt, int32_t position, int32_t step);
/* How many positions the model saw at `step`: up to the end of the open block, or all. */
int32_t qd_trace_reach(const qd_trace *trace, int32_t prompt, int32_t step);
/* Appends a prompt and those positions, as they stood before `step`. Gives how many they are. */
int32_t qd_trace_state(qd_sequences *canvas, const qd_trace *trace, int32_t prompt, int32_t step);

/* For a model with a canvas, whose signals are too large to record. Takes the cache's sequence
 * `member` through a prompt's tokens at `step`, which must follow the last. Returns, in scratch,
 * what the head reads at the canvas. */
qd_mat qd_trace_replay(qd_prefix_cache *cache, const qd_trace *trace, int32_t prompt,
                       int32_t member, int32_t step);

/* In the byte order and layout of this build, for a cache. */
bool qd_trace_save(const qd_trace *trace, const char *path, qd_error *err);
bool qd_trace_load(qd_trace *trace, const char *path, qd_error *err);

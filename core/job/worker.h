/* One job being run: its folder (see job.h), its inputs and its events. */
#pragma once

#include <stdio.h>

#include "core/base/progress.h"
#include "core/model/checkpoint.h"
#include "core/model/denoise.h"
#include "core/text/samples.h"

/* The current stage's share of the job's cost, and where its clock started. */
typedef struct {
    const char *name;
    double cost, start_time, start_share, last_time;
    int64_t total;
} qd_stage;

typedef struct {
    const char *folder;
    json_t *plan;
    json_t *options; /* flat */
    json_t *result, *diagnostics;
    qd_device *device;
    qd_tokenizer *tokenizer;
    FILE *events;
    qd_stage stage;
    double cost_ahead; /* of the stages after this one */
    qd_error *err;
} qd_worker;

/* A path in the job's folder, which the caller frees. */
char *qd_worker_path(const qd_worker *w, const char *name);
json_t *qd_worker_input(const qd_worker *w, const char *role);

void qd_worker_emit(qd_worker *w, json_t *event); /* steals it */
void qd_worker_warn(qd_worker *w, const char *format, ...) QD_PRINTF(2, 3);

/* Costs are in tokens taken forward through the whole model. Add every stage's to `cost_ahead`
 * first; the time left is then the cost left, at the current stage's pace. */
qd_progress qd_worker_stage(qd_worker *w, const char *name, double cost);
/* Reports the last stage as done. */
void qd_worker_finish(qd_worker *w);

/* Where a result that depends on just `key` (stolen), this program and this kind of device is kept
 * for other jobs, so that reusing it never changes anything. The caller frees it. NULL on failure.
 */
char *qd_worker_cache_path(qd_worker *w, const char *kind, json_t *key);

/* Adds `parts` to the diagnostics and saves them. Steals `parts`. */
bool qd_worker_publish(qd_worker *w, json_t *parts);

/* Opens a checkpoint or an artifact, and its tokenizer if none is open yet. */
qd_weights *qd_worker_open_model(qd_worker *w, const char *role);
qd_weights *qd_worker_open_folder(qd_worker *w, const char *folder, bool artifact);
/* Some diffusion models name their mask only in the tokenizer. */
bool qd_find_mask_token(qd_arch *arch, qd_tokenizer *tokenizer, qd_error *err);

/* Whether none of the rows of the input `role` are meant for it. */
bool qd_worker_lacks_rows(qd_worker *w, const qd_arch *arch, const char *role);
/* Both take the rows of the input `role` that are meant for it, and warn if there are too few. */
bool qd_worker_samples(qd_worker *w, qd_sequences *samples, const qd_arch *arch, const char *role,
                       const char *section);
/* `rows` may be NULL; it gets the prompts with their answers. */
bool qd_worker_prompts(qd_worker *w, qd_sequences *prompts, qd_prompts *rows, const qd_arch *arch,
                       const char *role, const char *section);

/* A guess at the tokens in a section's prompt and window, and the cost of decoding them all once.
 */
double qd_canvas_length(const qd_worker *w, const char *section);
double qd_decoding_cost(const qd_worker *w, const char *section);

bool qd_run_quantize(qd_worker *w);
bool qd_run_probe(qd_worker *w);
bool qd_run_evaluate(qd_worker *w);
bool qd_run_generate(qd_worker *w);

/* The stages that `quantize` shares with other jobs. The first returns the prior, borrowed. */
json_t *qd_stage_probe(qd_worker *w, const qd_weights *teacher);
/* Appends the teacher's own decoding states. Returns their frontier weights, or NULL on failure. */
float *qd_stage_decode(qd_worker *w, qd_sequences *states, const qd_weights *teacher);
double qd_evaluation_cost(const qd_worker *w, const qd_arch *arch);
bool qd_stage_evaluate(qd_worker *w, const qd_weights *teacher, const char *artifact_folder);
/* Appends what the model writes after each prompt, decoding as its family does. */
void qd_generate(qd_sequences *outputs, qd_model *model, const qd_sequences *prompts,
                 qd_decoding settings, qd_progress progress);
/* The diagnostics' "layers", with one entry per block. Borrowed. */
json_t *qd_worker_layers(qd_worker *w, const qd_arch *arch);

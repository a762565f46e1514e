/* One job being run: its folder (see job.h), its inputs and its events. */
#pragma once

#include <stdio.h>

#include "core/base/progress.h"
#include "core/job/estimate.h"
#include "core/job/team.h"
#include "core/model/checkpoint.h"
#include "core/model/trace.h"
#include "core/text/samples.h"

/* The part that is running, and its last report. Costs are estimated seconds. */
typedef struct {
    const char *stage;
    double cost, last_time, last_share;
    int64_t total;
} qd_running_part;

typedef struct {
    const char *folder;
    json_t *plan;
    json_t *options; /* flat */
    json_t *result, *diagnostics;
    int diagnostics_revision; /* 0 while there are none */
    qd_team team;
    qd_device *device;
    qd_tokenizer *tokenizer;
    char *tokenizer_folder;
    qd_corpus *corpus, *evaluation_corpus; /* kept, since opening one may unpack it */
    FILE *events;                          /* NULL in a helper, and in a survey */
    qd_running_part part;
    double cost_ahead;                /* of the parts after this one */
    double evaluation_cost;           /* of all that stage's parts; 0 until it begins */
    double timed_cost, timed_seconds; /* of the work between reports so far */
    qd_error *err;
} qd_worker;

/* A path in the job's folder, which the caller frees. */
char *qd_worker_path(const qd_worker *w, const char *name);
json_t *qd_worker_input(const qd_worker *w, const char *role);

void qd_worker_emit(qd_worker *w, json_t *event); /* steals it */
void qd_worker_warn(qd_worker *w, const char *format, ...) QD_PRINTF(2, 3);

/* Begins a part. The time left is the estimate's, corrected by how it has held so far. */
qd_progress qd_worker_begin(qd_worker *w, qd_part_kind part);
/* Reports the last part as done. */
void qd_worker_finish(qd_worker *w);

/* The folder that jobs share, or else the worker's own. The caller frees it. */
char *qd_worker_cache_folder(const qd_worker *w);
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
/* The option `prompts`. */
bool qd_worker_given_prompts(qd_worker *w, qd_sequences *prompts, const qd_arch *arch);
/* A `generate` job's: those, or the one that the chat template makes of `messages`. */
bool qd_generate_prompts(qd_worker *w, qd_sequences *prompts, const qd_arch *arch);

/* Sizes the inputs. `survey` borrows the worker's options. */
bool qd_worker_survey(qd_worker *w, qd_survey *survey);

/* The journal of that name. The caller frees it. */
char *qd_worker_journal(const qd_worker *w, const char *name);
/* Fills a trace from the cache file `path`, or else by running `model`, and saves it there. */
bool qd_worker_trace(qd_worker *w, qd_trace *trace, const char *path, qd_model *model,
                     qd_part_kind part);

bool qd_run_quantize(qd_worker *w);
bool qd_run_probe(qd_worker *w);
bool qd_run_evaluate(qd_worker *w);
bool qd_run_generate(qd_worker *w);

/* The stages that `quantize` shares with other jobs. The first returns the prior, borrowed. */
json_t *qd_stage_probe(qd_worker *w, const qd_weights *teacher);
/* Appends the teacher's own decoding states. Returns their frontier weights, or NULL on failure. */
float *qd_stage_decode(qd_worker *w, qd_sequences *states, const qd_weights *teacher);
bool qd_stage_evaluate(qd_worker *w, const qd_weights *teacher, const char *artifact_folder);
/* Appends what the model writes after each prompt, decoding as its family does. */
void qd_generate(qd_sequences *outputs, qd_model *model, const qd_sequences *prompts,
                 qd_decoding settings, const char *journal, qd_progress progress);
/* The diagnostics' "layers", with one entry per block. Borrowed. */
json_t *qd_worker_layers(qd_worker *w, const qd_arch *arch);

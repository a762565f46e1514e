/* One job being run: its folder (see job.h), its inputs and its events. */
#pragma once

#include <stdio.h>

#include "core/base/progress.h"
#include "core/job/estimate.h"
#include "core/job/team.h"
#include "core/job/terms.h"
#include "core/model/origin.h"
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
    json_t *warnings;         /* a survey's, which has no events */
    int diagnostics_revision; /* 0 while there are none */
    bool announced;           /* its artifact */
    qd_job_terms *terms;
    qd_team team;
    qd_device *device;
    qd_tokenizer *tokenizer;
    char *tokenizer_folder;
    char *source_folder, *adapter_folder;  /* of the checkpoint that was opened */
    qd_corpus *corpus, *evaluation_corpus; /* kept, since opening one may unpack it */
    bool previews, preview_ran_short;      /* a survey reads only the start of a huge corpus */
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
/* Each sentence of an array. */
void qd_worker_warn_all(qd_worker *w, const json_t *warnings);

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

/* What the teacher's answers depend on, as a start for such a key. */
json_t *qd_worker_teacher_key(const qd_worker *w);
/* Whether this process is the one to write what leaves the job, such as a file of the cache. If so,
 * it first waits until the inputs are verified. */
bool qd_worker_may_share(qd_worker *w);

/* Adds `parts` to the diagnostics and saves them. Steals `parts`. */
bool qd_worker_publish(qd_worker *w, json_t *parts);

/* Opens a checkpoint, with the job's adapter and family, or an artifact. The first model that is
 * opened gives the job its tokenizer. */
qd_weights *qd_worker_open_model(qd_worker *w, const char *role);
qd_weights *qd_worker_open_artifact(qd_worker *w, const char *folder);
/* That checkpoint. Its strings are the worker's. */
qd_origin qd_worker_origin(const qd_worker *w);
/* Some diffusion models name their mask only in the tokenizer. */
bool qd_find_mask_token(qd_arch *arch, qd_tokenizer *tokenizer, qd_error *err);

/* Whether the rows of the input `role` that are meant for it make less than two tokens. */
bool qd_worker_lacks_text(qd_worker *w, const qd_arch *arch, const char *role);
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

/* Fails if the job's format cannot hold the checkpoint, and warns of what the artifact will lack.
 */
bool qd_review_source(qd_worker *w, const qd_checkpoint *source);
/* Warns of calibration tokens that are too few for the recipe. */
void qd_review_tokens(qd_worker *w, const qd_recipe *recipe, const qd_arch *arch, int64_t tokens);
/* Sizes the inputs, with every check and warning of theirs that the job itself would meet. `survey`
 * borrows the worker's options. */
bool qd_worker_survey(qd_worker *w, qd_survey *survey);

/* The journal of that name. The caller frees it. */
char *qd_worker_journal(const qd_worker *w, const char *name);
/* Where the job in `folder` keeps its report on a block. The caller frees it. */
char *qd_block_report_path(const char *folder, int32_t block);
/* Whether this is what an interrupted qd_writer left. */
bool qd_path_is_partial(const char *path);
/* Fills a trace from the cache file `path`, or else by running `model`, and saves it there. */
bool qd_worker_trace(qd_worker *w, qd_trace *trace, const char *path, qd_model *model,
                     qd_part_kind part);

bool qd_run_quantize(qd_worker *w);
/* Makes a quantize job's finished artifact final, with the verdicts so far, and says so. Does
 * nothing where there is none. */
bool qd_announce_artifact(qd_worker *w, qd_error *err);
bool qd_run_probe(qd_worker *w);
bool qd_run_evaluate(qd_worker *w);
bool qd_run_generate(qd_worker *w);

/* The stages that `quantize` shares with other jobs. The first returns the prior, borrowed. */
json_t *qd_stage_probe(qd_worker *w, const qd_weights *teacher);
/* Appends the teacher's own decoding states. Returns their frontier weights, or NULL on failure. */
float *qd_stage_decode(qd_worker *w, qd_sequences *states, const qd_weights *teacher);
/* Appends what the model writes after each prompt, decoding as its family does. */
void qd_generate(qd_sequences *outputs, qd_model *model, const qd_sequences *prompts,
                 qd_decoding settings, const char *journal, qd_progress progress);
/* The diagnostics' "layers", with one entry per block. Borrowed. */
json_t *qd_worker_layers(qd_worker *w, const qd_arch *arch);

/* One job being run, or having its inputs sized: its folder (see run.h), and what is open. */
#pragma once

#include <stdio.h>

#include "core/text/corpus.h"
#include "core/text/tokenizer/tokenizer.h"
#include "core/worker/provenance.h"
#include "core/worker/team.h"

/* The part that is running, and its last report. Costs are estimated seconds. */
typedef struct {
    const char *stage;
    double cost, last_time, last_share;
    int64_t total;
} qd_running_part;

typedef struct qd_worker {
    const char *folder;
    json_t *plan;
    qd_job_options options;
    json_t *result, *diagnostics;
    json_t *warnings;         /* for a caller that reads no events */
    int diagnostics_revision; /* 0 while there are none */
    bool announced;           /* its artifact */
    qd_provenance *provenance;
    qd_team team;
    qd_device *device;
    qd_tokenizer *tokenizer;
    char *tokenizer_folder;
    char *source_folder, *adapter_folder;  /* of the checkpoint that was opened */
    qd_corpus *corpus, *evaluation_corpus; /* kept, since opening one may unpack it */
    bool previews, preview_ran_short;      /* sizing reads only the start of a huge corpus */
    FILE *events;                          /* NULL in a helper, and while sizing */
    qd_running_part part;
    double cost_ahead;                /* of the parts after this one */
    double evaluation_cost;           /* of all that stage's parts; 0 until it begins */
    double timed_cost, timed_seconds; /* of the work between reports so far */
    /* Only where the device counts: hears of each qd_part_kind that begins. */
    void (*count_part)(struct qd_worker *, int part);
    qd_error *err;
} qd_worker;

/* Reads job.json. Start with `folder`, `result` and `err`, and close the worker whether or not this
 * succeeds. */
bool qd_worker_read_plan(qd_worker *w);
void qd_worker_close(qd_worker *w);

/* A path in the job's folder, which the caller frees. */
char *qd_worker_path(const qd_worker *w, const char *name);
/* One of the plan's inputs, borrowed, or NULL; and its path, which the caller frees. */
json_t *qd_worker_input(const qd_worker *w, const char *role);
char *qd_worker_input_path(const qd_worker *w, const char *role);
/* Whether this process is the one to write what leaves the job, such as a file of the cache. If so,
 * it first waits until the inputs are verified. */
bool qd_worker_may_share(qd_worker *w);

/* The journal of that name, or NULL where the device only counts. The caller frees it. */
char *qd_worker_journal(const qd_worker *w, const char *name);
/* Where the job in `folder` keeps its report on a block. The caller frees it. */
char *qd_block_report_path(const char *folder, int32_t block);
/* Whether this is what an interrupted qd_writer left. */
bool qd_path_is_partial(const char *path);

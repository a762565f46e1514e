/* The parts of a job, and how far it has come through them. */
#pragma once

#include "core/worker/worker.h"

/* What a worker reports progress through. Some run twice, or not at all. */
typedef enum {
    QD_PART_PROBE,
    QD_PART_PRICE,
    QD_PART_CALIBRATE,
    QD_PART_EXPORT,
    QD_PART_GENERATE,
    QD_PART_TEACHER_TEXT,
    QD_PART_FLIPS,
    QD_PART_PERPLEXITY,
    QD_PART_OWN_TEXT,
    QD_PART_TRAJECTORIES,
    QD_PART_ANSWERS,
    QD_PART_LAYERS,
    QD_PART_DOMAINS,
    QD_PARTS,
} qd_part_kind;

/* The stage that users see it as. */
const char *qd_part_stage(qd_part_kind part);

/* Begins a part. The time left is the estimate's, corrected by how it has held so far. */
qd_progress qd_worker_begin(qd_worker *w, qd_part_kind part);
/* Reports the last part as done. */
void qd_worker_finish(qd_worker *w);

/* The cost model: what a job will take, from its options, its model's shapes and a device's rates.
 */
#pragma once

#include "core/job/rates.h"
#include "core/quant/recipe.h"

/* What a worker reports progress through. Some run twice, or not at all. */
typedef enum {
    QD_PART_PROBE,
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
    QD_PARTS,
} qd_part_kind;

/* The stage that users see it as. */
const char *qd_part_stage(qd_part_kind part);

/* Sequences, by their number, their mean length and the greatest. */
typedef struct {
    double count, length, longest;
} qd_extent;

/* What a job's inputs come to, once read. What the job does not use is 0. */
typedef struct {
    const json_t *options; /* flat */
    qd_arch arch;
    qd_recipe recipe; /* of the artifact that is made or read */
    bool gguf;
    qd_extent samples,
        prompts; /* to calibrate on, text or decoded; to probe with or to generate from */
    qd_extent evaluation_samples, evaluation_prompts;
    bool has_answers;
    double value_size;                    /* in bytes, of the checkpoint's weights */
    double tensor_bytes, tensor_count;    /* of the checkpoint */
    double merging_bytes;                 /* of scratch, while a weight is read with an adapter */
    double copied_bytes, tokenizer_bytes; /* of its other files */
} qd_survey;

/* {"estimate": what the API shows, "costs": {"total": seconds, "parts": [seconds of one run],
 * "advice": how to need less memory, or null}} */
json_t *qd_estimate(const qd_survey *job, const qd_rates *rates);

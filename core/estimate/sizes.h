/* Reads a job's inputs as its worker will, to size them for the estimate, and to find at submission
 * whatever is wrong with them. */
#pragma once

#include "core/export/format.h"
#include "core/worker/evaluation.h"
#include "core/worker/finish_samples.h"

/* A job's inputs, once read. What the job does not use is 0. */
typedef struct {
    const qd_worker *worker;
    const qd_job_options *options;
    qd_weights *weights;  /* the checkpoint's, or those of the model that generates */
    qd_weights *artifact; /* that an `evaluate` job is given */
    /* Of the artifact that is made or read. */
    qd_recipe recipe;
    const qd_artifact_format *format;
    qd_sequences samples, prompts; /* to calibrate on; to probe with or to generate from */
    qd_gaps gaps;                  /* in the samples */
    qd_evaluation evaluation;
    /* A key for the sizes of each layer's tensors, and of what an adapter merges into them. */
    int64_t layer_storage[QD_MAX_LAYERS];
    qd_type type;                         /* of the checkpoint's weights */
    double tensor_bytes, tensor_count;    /* of the checkpoint */
    double copied_bytes, tokenizer_bytes; /* of its other files */
} qd_input_sizes;

/* Sizes the inputs, with every check and warning of theirs that the job itself would meet. `sizes`
 * borrows the worker's options. */
bool qd_size_inputs(qd_worker *w, qd_input_sizes *sizes);
void qd_input_sizes_free(qd_input_sizes *sizes);
/* Reads the inputs of the job in `folder` as its worker will, and fails where that would. Loads no
 * back end. */
bool qd_job_check(const char *folder, qd_error *err);

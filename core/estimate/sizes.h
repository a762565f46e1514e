/* Reads a job's inputs as its worker will, to size them for the estimate, and to find at submission
 * whatever is wrong with them. */
#pragma once

#include "core/worker/worker.h"

/* Sequences, by their number, their mean length and the greatest. */
typedef struct {
    double count, length, longest;
} qd_extent;

/* What a job's inputs come to, once read. What the job does not use is 0. */
typedef struct {
    const qd_job_options *options;
    qd_weights *weights;
    qd_arch arch;     /* theirs */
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
} qd_input_sizes;

/* Sizes the inputs, with every check and warning of theirs that the job itself would meet. `sizes`
 * borrows the worker's options. */
bool qd_size_inputs(qd_worker *w, qd_input_sizes *sizes);
void qd_input_sizes_free(qd_input_sizes *sizes);
/* Reads the inputs of the job in `folder` as its worker will, and fails where that would. Loads no
 * back end. */
bool qd_job_check(const char *folder, qd_error *err);

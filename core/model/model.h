/* A whole model on a device. What fits its budget stays there; the rest is read for each pass. */
#pragma once

#include "core/device/turns.h"
#include "core/model/sublayer.h"

enum { QD_HEAD_ROWS = 8192 }; /* that are multiplied at once */

typedef struct {
    qd_device *device;
    const qd_weights *weights;
    const qd_arch *arch;
    qd_rope rope;
    qd_arena arena;
    float *final_norm;
    qd_linear *head;   /* in pieces; NULL when it is streamed */
    qd_block **blocks; /* NULL where not resident */
    int64_t budget;    /* bytes not yet spent */
    bool holds_pools;  /* of a block that is not resident, while it runs */
    qd_turns turns;    /* through its blocks */
} qd_model;

/* Borrows `weights`. */
qd_model *qd_model_new(qd_device *device, const qd_weights *weights, int64_t budget);
void qd_model_free(qd_model *model);

/* Writes the state that a batch's tokens (on the host) enter the first block with. `signals` is
 * optional: see canvas.h. */
void qd_embed(const qd_batch *batch, const qd_weights *weights, qd_mat state, const int32_t *tokens,
              qd_mat signals);

void qd_model_run_block(qd_model *model, int32_t index, const qd_batch *batch, qd_mat state,
                        qd_run run);

/* New tokens of sequences whose earlier keys and values are in a cache. The first three are on the
 * host. */
typedef struct {
    const qd_span *spans;
    int32_t count;
    const int32_t *tokens;
    qd_mat memory, signals; /* as for qd_batch and qd_embed */
} qd_extension;

/* Runs them in one pass, adds them to `cache`, and writes the final norm's output at `rows` of
 * them, which is on the host. */
void qd_model_extend(qd_model *model, qd_mat hidden, qd_mat cache, qd_extension fresh,
                     const int32_t *rows);

/* Runs the model and returns, in scratch, the final norm's output at `rows` of the sequences.
 * `rows` is on the host and rises. */
qd_mat qd_model_hidden(qd_model *model, const qd_sequences *sequences, const int32_t *rows,
                       int64_t count);
/* In scratch. */
qd_mat qd_model_logits(qd_model *model, qd_mat hidden);
/* out = shares (work, a column for each token) times the embedding, with its scale. */
void qd_model_mix_embeddings(qd_mat out, qd_model *model, qd_mat shares);

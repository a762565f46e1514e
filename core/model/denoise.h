/* Decoding for diffusion models. At each step the model predicts the open slots of each window, and
 * a policy commits some of them. */
#pragma once

#include "core/base/journal.h"
#include "core/model/decoding.h"
#include "core/model/predict.h"

enum { QD_NEVER = INT32_MAX, QD_NO_ROW = -1 };

typedef struct {
    int32_t opened, committed; /* steps, or QD_NEVER */
    int32_t token;             /* the mask until it is committed */
    int32_t row;               /* of this step's `hidden`, or QD_NO_ROW */
    qd_choice choice;          /* the latest prediction */
    int32_t drawn;             /* on a canvas, where that is of the top token: a sampled one */
} qd_slot;

/* Where one sequence stands. It has ended once `first` is `extent`. */
typedef struct {
    int32_t prompt_length, extent;
    int32_t first, end; /* the open positions: a block's, or else all */
    int32_t rewriting_steps;
    bool stable; /* on a canvas: no top token has changed since the step before */
} qd_cursor;

/* Prompts that are decoded together. */
typedef struct {
    qd_model *model;
    qd_decoding settings;
    int32_t first; /* the number of its first prompt, which keys the random draws */
    int32_t count, room;
    bool predicts_all; /* open masks, and not just those that may commit */
    int32_t step;      /* steps taken */
    qd_slot *slots;
    qd_cursor *cursors;
    qd_mat hidden; /* what the head read for this step's predictions */
} qd_denoiser;

static inline qd_slot *qd_denoiser_window(const qd_denoiser *denoiser, int32_t sequence) {
    return denoiser->slots + (int64_t)sequence * denoiser->room;
}

/* The row whose output predicts the token that lies `from_end` before the end of a sequence. */
int32_t qd_predicting_row(const qd_arch *arch, const qd_sequences *canvas, int32_t sequence,
                          int32_t from_end);

typedef struct {
    /* Sees each step once its tokens are written, before any cursor moves on. */
    void (*watch)(void *context, const qd_denoiser *denoiser);
    void *context;
    qd_column columns[QD_MAX_COLUMNS]; /* all that watching changes, by prompt; the last is spare */
} qd_watcher;

/* Decodes every prompt and appends its window to `outputs`. Give either that or a watcher. Each
 * batch of prompts is a piece of `journal`. */
void qd_denoise(qd_sequences *outputs, qd_model *model, const qd_sequences *prompts,
                qd_decoding settings, qd_watcher watcher, const char *journal,
                qd_progress progress);

/* Samples that a model is to finish, at temperature 1. Those with openings of like length are
 * decoded together, so they come in that order. */
typedef struct {
    int32_t *tokens;      /* [count, length] */
    const int32_t *given; /* how many of each are there, from 1 to length - 1; it never falls */
    int32_t count, length;
    uint64_t key;
} qd_drafts;

void qd_denoise_drafts(const qd_drafts *drafts, qd_model *model, const char *journal,
                       qd_progress progress);

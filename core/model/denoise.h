/* Decoding for diffusion models. Each prompt gets a window of masks, and each step commits some of
 * them for good. A slot is one window position of one sequence: sequence * window + position. */
#pragma once

#include "core/base/journal.h"
#include "core/model/predict.h"

typedef enum {
    /* LLaDA's: equal shares per step, block by block. */
    QD_LOW_CONFIDENCE,
    QD_RANDOM,
    /* Dream's: shares follow a linear time grid, and there are no blocks. */
    QD_ORIGIN,
    QD_MASKGIT_PLUS,
    QD_TOPK_MARGIN,
    QD_ENTROPY,
    QD_GREEDY, /* causal models: see complete.h */
} qd_policy;

typedef struct {
    qd_policy policy;
    int32_t window, steps, block_length;
    float temperature;
    float top_p; /* these two are not for LLaDA's policies */
    int32_t top_k;
    float order_temperature; /* above 0, commits are drawn from the softmax of their scores */
    uint64_t key;
    bool revisit; /* also predicts the slots that are already committed */
} qd_decoding;

enum { QD_MASKED = -1 };

/* Prompts that are decoded together. */
typedef struct {
    qd_model *model;
    qd_decoding settings;
    int32_t first; /* the number of its first prompt, which keys the random draws */
    qd_sequences canvas;
    int32_t step;          /* steps taken */
    int32_t *commit_steps; /* per slot, or QD_MASKED */
    qd_choice *choices;    /* per slot: the latest prediction there */
    qd_mat hidden;         /* what the head read for this step's predictions */
} qd_denoiser;

static inline int32_t qd_denoiser_slots(const qd_denoiser *denoiser) {
    return denoiser->canvas.count * denoiser->settings.window;
}

/* The row whose output predicts the token that lies `from_end` before the end of a sequence. */
int32_t qd_predicting_row(const qd_arch *arch, const qd_sequences *canvas, int32_t sequence,
                          int32_t from_end);

typedef struct {
    /* Sees each step once its commits are picked, before they are written. */
    void (*watch)(void *context, const qd_denoiser *denoiser);
    void *context;
    qd_column columns[2]; /* all that watching changes, by prompt */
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

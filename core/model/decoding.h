/* How a model is to decode, and the sizes that follow from that.
 *
 * Each prompt gets a window of masks. A model that decodes in blocks finishes its last block even
 * where that runs past the window, so every prompt has room for more. A slot is one place of that
 * room: sequence * room + position. */
#pragma once

#include "core/model/arch.h"

typedef enum {
    /* LLaDA's: equal shares per step, block by block. */
    QD_LOW_CONFIDENCE,
    QD_RANDOM,
    /* Dream's: shares follow a linear time grid, and there are no blocks. */
    QD_ORIGIN,
    QD_MASKGIT_PLUS,
    QD_TOPK_MARGIN,
    QD_ENTROPY,
    /* For models that decode in blocks: all that are sure enough, and at least an equal share. The
     * second, LLaDA2.1's, also rewrites the block's tokens. */
    QD_THRESHOLD,
    QD_JOINT_THRESHOLD,
    QD_ENTROPY_BOUND, /* DiffusionGemma's: keeps the surest draws, and puts noise in the rest */
    QD_GREEDY,        /* causal models: see complete.h */
} qd_policy;

typedef struct {
    qd_policy policy;
    int32_t window, steps, block_length;
    float threshold;
    float temperature;
    float top_p; /* these two are not for LLaDA's policies */
    int32_t top_k;
    float order_temperature; /* above 0, commits are drawn from the softmax of their scores */
    uint64_t key;
    bool revisit; /* also predicts the slots that are already committed */
} qd_decoding;

static inline bool qd_is_llada_policy(qd_policy policy) {
    return policy == QD_LOW_CONFIDENCE || policy == QD_RANDOM;
}

static inline bool qd_has_threshold(qd_policy policy) {
    return policy == QD_THRESHOLD || policy == QD_JOINT_THRESHOLD;
}

static inline bool qd_rewrites(qd_policy policy) {
    return policy == QD_JOINT_THRESHOLD || policy == QD_ENTROPY_BOUND;
}

enum { QD_MOST_REWRITING_STEPS = 16 }; /* after a block's last commit */

/* The slots that are kept for each prompt. */
int32_t qd_window_room(const qd_arch *arch, int32_t window);
/* How many of those a prompt of this length fills. */
int32_t qd_window_extent(const qd_arch *arch, int32_t window, int32_t prompt_length);
/* The steps that equal shares take to fill one block, or the most that a canvas takes. */
int32_t qd_steps_per_block(const qd_decoding *settings);
/* The most steps at which one slot can be predicted. */
int32_t qd_longest_stay(const qd_arch *arch, const qd_decoding *settings);

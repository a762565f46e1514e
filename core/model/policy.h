/* Which of a sequence's predictions are written at a step. */
#pragma once

#include "core/model/denoise.h"

typedef enum { QD_TOKEN_DRAW, QD_ORDER_DRAW } qd_draw_use;

/* For one position's draw at this step. */
uint64_t qd_slot_key(const qd_denoiser *denoiser, int32_t sequence, int32_t position,
                     qd_draw_use use);
/* The end of the open positions that may commit at this step. */
int32_t qd_commit_end(const qd_denoiser *denoiser, int32_t sequence);
/* Writes this step's tokens into the sequence's slots. Gives whether its open positions are done.
 */
bool qd_apply_policy(const qd_denoiser *denoiser, int32_t sequence);
/* What a position that has not been committed holds before `step`. */
int32_t qd_noise_at(const qd_arch *arch, const qd_decoding *settings, int32_t prompt,
                    int32_t position, int32_t step);

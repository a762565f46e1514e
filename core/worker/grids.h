/* Which grid each tensor of a job gets. That is decided once and stored in the job's folder, so
 * that a resumed job goes on with the same grids. */
#pragma once

#include "core/quant/prices.h"
#include "core/worker/quantizing.h"

/* Sets q->recipe. Its grids may be provisional, until qd_quantize_settle_grids. */
bool qd_quantize_start_grids(qd_quantizing *q);
/* Once there are samples: spends a budget by measured prices, if the method reads text. */
bool qd_quantize_settle_grids(qd_quantizing *q);

/* Whether that measures prices. */
bool qd_is_priced(const qd_quantizing *q);
/* From the cache, or else measured. *file_bytes gets the room that this took on the disk. */
json_t *qd_quantize_prices(const qd_quantizing *q, const qd_sequences *samples,
                           const float *token_weights, int64_t *file_bytes);

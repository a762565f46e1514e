/* A tensor with an adapter's updates, which is made a few rows at a time as it is read. The sums
 * are in fp32, and are rounded to the tensor's type just where PEFT's merge rounds them. */
#pragma once

#include "core/checkpoint/checkpoint.h"

/* A matrix within a tensor: value (i, j) is the tensor's first + i * down + j * across. It is all
 * ones where `tensor` is NULL. */
typedef struct {
    const qd_tensor *tensor;
    int64_t first, down, across;
} qd_lora_factor;

/* Either scale * left right is added, or some rows are replaced. */
typedef struct {
    qd_lora_factor left, right; /* rows x rank, and rank x cols */
    int64_t rank;
    float scale;
    bool rounded; /* before it is added */

    /* DoRA then gives each row of the sum this length, or each column. Only the first update may
     * be by column. */
    const qd_tensor *lengths;
    bool by_column;
    double *column_squares; /* owned; found at the first read */

    const qd_tensor *new_rows;
    int32_t *places; /* owned; for each row, its place in `new_rows`, or -1 */
} qd_update;

/* A table that is both embedding and head may have an update as each. */
typedef struct qd_merge {
    qd_tensor start;
    qd_update updates[2];
    int count;
} qd_merge;

void qd_merge_read(const qd_tensor *tensor, qd_device *device, qd_mat into, qd_rows rows);
void qd_merge_free(qd_merge *merge);

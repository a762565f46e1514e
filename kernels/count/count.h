/* A back end that computes nothing. Its addresses are fake, and each operation only adds up the
 * time that a real device would take. It is linked in, and one count runs at a time.
 *
 * `upload` reads nothing. `download` leaves the host's memory as it is, but for the experts that
 * `route` chose, which are spread evenly. So code that is counted must download into zeroed memory,
 * and accept zeros. */
#pragma once

#include "kernels/backend.h"

/* The kinds of work that are timed. Every operation is priced as some of them. */
typedef enum {
    QD_TRANSFER,
    QD_ELEMENTWISE,
    QD_NORMALIZE,
    QD_GATE_VALUES,
    QD_PRODUCT,
    QD_READ_FACTOR, /* what a product costs even with few rows */
    QD_GRAM,
    QD_INTEGER_PRODUCT,
    QD_ATTEND,
    QD_ATTEND_BACKWARD,
    QD_ROUND,
    QD_ROUND_BACKWARD,
    QD_TRANSFORM,
    QD_TRANSFORM_BACKWARD,
    QD_INVERT,
    QD_SEARCH,
    QD_PACK,
    QD_UNPACK,
    QD_FACTORIZE,
    QD_ROUND_COLUMNS,
    QD_CHOOSE,
    QD_COMPARE,
    QD_TASKS,
} qd_task;

/* Seconds per unit of a task, on matrices of two widths. `narrow` may be absent, with no width. */
typedef struct {
    struct {
        double width, seconds;
    } narrow, wide;
} qd_price;

typedef struct {
    const qd_price *prices; /* for each task */
    double seconds;
    double buffers[3]; /* the bytes that kernels/cuda's workspace would have grown to */
    qd_ops ops;
} qd_count;

/* Starts a count, and fills its `ops`. They have the work type and the prepacked sizes of `real`,
 * which need have nothing else. */
void qd_count_start(qd_count *count, const qd_price *prices, const qd_ops *real);
/* What a GPU's back end would take beside the tensors, at most. */
int64_t qd_count_workspace(const qd_count *count);

/* Which rows of a batch go to which experts. A pair is a row and one expert that it chose. Pairs
 * come in the order of rows; entries are the same pairs sorted by expert, so that each expert's are
 * one run of rows. */
#pragma once

#include "core/device/device.h"
#include "core/model/arch.h"

typedef struct {
    int32_t offsets[QD_MAX_EXPERTS + 1]; /* expert e has the entries from offsets[e] to the next */
    /* In scratch. */
    const int32_t *rows;    /* per entry */
    const int32_t *pairs;   /* per entry: row * top_k + which of the row's choices it is */
    const int32_t *entries; /* per pair */
    const float *weights;   /* per pair: the routing weight */
} qd_routing;

/* `matrix` and `normed` are work, and `bias` may be NULL. Waits for the device, since the host
 * sizes each expert's products. */
void qd_route(qd_routing *routing, qd_device *device, qd_router router, qd_mat matrix,
              const float *bias, qd_mat normed);

/* The routing weight of each of the `count` entries, as a column in scratch. */
qd_mat qd_entry_weights(qd_device *device, const qd_routing *routing, int64_t count);

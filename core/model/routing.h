/* Which rows of a batch go to which experts. An entry is one row's visit to one expert; entries
 * are sorted by expert, so that each expert's are one run of rows. */
#pragma once

#include "core/model/block.h"

typedef struct {
    int32_t offsets[QD_MAX_EXPERTS + 1]; /* expert e has the entries from offsets[e] to the next */
    /* In scratch. */
    const int32_t *rows;    /* per entry */
    const int32_t *visits;  /* per entry: row * top_k + which of the row's choices it is */
    const int32_t *entries; /* per visit */
    const float *shares;    /* per visit */
} qd_routing;

/* `normed` is work. Waits for the device, since the host sizes each expert's products. */
void qd_route(qd_routing *routing, qd_device *device, const qd_arch *arch, const qd_layer *layer,
              qd_mat normed);

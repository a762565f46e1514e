/* Runs a job's real code on a counting device, which tells its memory and its time. */
#pragma once

#include "core/estimate/rates.h"
#include "core/estimate/sizes.h"
#include "core/worker/progress.h"

typedef struct {
    int64_t peak;       /* bytes of tensors */
    const char *advice; /* the change to the request that lowers it, or NULL */
    int64_t workspace;  /* bytes that the back end takes beside them */
    double seconds[QD_PARTS], runs[QD_PARTS]; /* of all of a part's runs, and their number */
    double state_file_bytes; /* of calibration's states, where they are not on the device */
    double input_bytes;      /* of the transforms and the offsets that the artifact stores */
    bool tied;               /* its head is still its embedding */
} qd_rehearsal;

/* Reads no weights, and writes no files. A budget of nothing, when tight, gives the least memory.
 */
bool qd_rehearse(qd_rehearsal *found, const qd_input_sizes *job, const qd_rates *rates,
                 qd_budget budget, bool tight);

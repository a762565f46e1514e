/* Stands for an artifact on a counting device: it takes the memory that reading one would. */
#pragma once

#include "core/model/block.h"
#include "core/quant/assignment.h"

typedef struct {
    qd_weights weights;
    const qd_weights *source;
    const qd_assignment *assignment;
    qd_linear *made; /* by a spec's index: what calibration left. Only its shapes are of use */
} qd_blank_artifact;

/* Of `source`, which says what biases there are. Close it through `weights`. */
qd_blank_artifact qd_blank_artifact_of(const qd_weights *source, const qd_assignment *assignment);
/* Gives the block `like` the transforms and the offsets that `made` has. */
void qd_blank_artifact_add(qd_blank_artifact *blank, const qd_block_spec *like,
                           const qd_block *made);
/* Of all those. */
double qd_blank_artifact_input_bytes(const qd_blank_artifact *blank);

/* Plain rounding of a model, made block by block as it is read: every report's reference point. */
#pragma once

#include "core/quant/recipe.h"

typedef struct {
    qd_weights weights;
    const qd_weights *source;
    const qd_assignment *assignment;
} qd_plain_weights;

/* Borrows `source`. There is nothing to close. */
qd_plain_weights qd_plainly_rounded(const qd_weights *source, const qd_assignment *assignment);

/* Made-up weights for any architecture, the same on every device. */
#pragma once

#include "core/model/weights.h"

/* There is nothing to close. */
qd_weights qd_synthetic_weights(const qd_arch *arch);

/* What a GPU's back end takes beside a job's tensors. */
#pragma once

#include "core/estimate/rates.h"
#include "core/estimate/sizes.h"

/* In bytes, at most. 0 on the host. */
int64_t qd_workspace_bytes(const qd_input_sizes *job, const qd_rates *rates);

#pragma once

#include "core/quant/stream.h"

/* Fails, naming the first such sample, if a block's output is not finite. Accepts absent states. */
bool qd_check_finite(const qd_stream *stream, qd_states output, const qd_block_spec *block,
                     qd_error *err);

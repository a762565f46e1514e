/* Multi-head latent attention (arXiv:2405.04434). Keys and values are made from one short vector
 * for each token. That, and a rotary key that all heads share, is all that is cached. */
#pragma once

#include "core/model/builder.h"

/* The `head_dim` of `attention` is a whole query's, and values are no wider. */
qd_sublayer *qd_add_latent_attention(qd_builder *b, qd_residual_config residual,
                                     qd_attention_spec attention, qd_latent_spec latent);

/* What a family describes a model with: readers of its config, and ways to add to its tables.
 *
 * Nothing here fails. The first error is kept, and later calls go on with harmless values, so a
 * family's code needs no error paths. */
#pragma once

#include "core/model/arch.h"

enum { QD_MAX_WIDTH = 1 << 17, QD_MAX_CONTEXT = 1 << 30 };

#define QD_REQUIRED NAN /* in place of the value for an absent key */

typedef struct qd_builder {
    qd_arch *arch;
    const json_t *config; /* with the family's defaults */
    int32_t layer;        /* that is being described */
    float norm_offset;    /* of every norm that is added */
    qd_error *err;
    bool ok;
} qd_builder;

#define QD_REFUSE(b, ...) ((b)->ok = (b)->ok && qd_fail((b)->err, QD_INVALID, __VA_ARGS__))

double qd_read_real(qd_builder *b, const char *key, double low, double high, double absent);
int32_t qd_read_size(qd_builder *b, const char *key, double high, double absent);

/* Adds a RoPE over `width` values of each head, and returns its number. `settings` has rope_theta,
 * rope_type and that type's keys. */
int32_t qd_add_rope(qd_builder *b, const json_t *settings, int32_t width);

/* Takes an object, as json_pack would make it. Its keys get the model's name in llama.cpp in front.
 */
void qd_add_gguf_keys(qd_builder *b, const char *format, ...);

/* Widens the state, and returns where the new part starts. */
int32_t qd_add_carried(qd_builder *b, int64_t width);

/* Adds to the current layer. A tensor of one part needs no `rows` in it. */
qd_tensor_spec *qd_add_tensor(qd_builder *b, qd_tensor_spec spec);
/* NULL if it has no name. */
const qd_tensor_spec *qd_add_norm(qd_builder *b, qd_tensor_kind kind, qd_names names, int64_t size);
/* The tensor MODULE.SUFFIX. */
qd_tensor_spec *qd_add_vector(qd_builder *b, qd_names names, const char *suffix, int64_t size);

/* How a sublayer is joined to the state. */
typedef struct {
    qd_names norm, post_norm; /* each may be empty */
    float factor;             /* 0 stands for 1 */
} qd_residual_config;

qd_sublayer *qd_add_sublayer(qd_builder *b, const struct qd_sublayer_type *type,
                             qd_residual_config residual);
/* Fills in what follows from the sublayer: the norm that feeds it, and how it joins the state. */
qd_tensor_spec *qd_add_linear(qd_builder *b, qd_sublayer *sublayer, int32_t slot,
                              qd_tensor_spec linear);
/* Has a sublayer use a linear of an earlier layer, which puts the two in one block. */
void qd_share_linear(qd_builder *b, qd_sublayer *sublayer, const qd_tensor_spec *linear);

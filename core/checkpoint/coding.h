/* A weight of a source that is already quantized, as FP8 or by compressed-tensors. It is decoded on
 * the host as it is read: (code - zero) x scale / global scale, rounded to the model's type. */
#pragma once

#include "core/checkpoint/safetensors.h"
#include "core/model/weights.h"

typedef struct qd_coding {
    qd_tensor codes, scales;
    qd_tensor zeros, groups; /* each has no bytes if it is absent */
    int32_t bits;
    int64_t block_rows, block_cols; /* that share a scale */
    int64_t scale_cols;
    float global_scale;
    float levels[256];      /* the value of each code */
    struct qd_coding *next; /* of the same checkpoint */
} qd_coding;

/* Refuses a quantization_config whose weights cannot be decoded. */
bool qd_coding_check_config(const json_t *quantization, qd_error *err);

/* The module that a tensor is a part of the coding of, or NULL. The caller frees it. */
char *qd_coded_module(const char *name, const qd_tensor *tensor);
/* For a weight that no config describes. False if its parts do not tell. */
bool qd_coded_shape(const qd_tensors *parts, const char *module, json_int_t *rows,
                    json_int_t *cols);
/* From the module's tensors in `parts`. The caller frees it. */
qd_coding *qd_coding_new(const qd_tensors *parts, const char *module, const int64_t shape[2],
                         const json_t *quantization, qd_error *err);

bool qd_coding_is_finite(const qd_coding *coding);
/* Writes `count` rows of `cols` values of that type. */
void qd_coding_decode(void *into, qd_type type, const qd_coding *coding, qd_rows rows,
                      int64_t count, int64_t cols);
/* The caller frees it. */
void *qd_coding_decode_all(const qd_tensor *tensor);

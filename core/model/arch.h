/* One model's architecture, and the names and shapes of its tensors. */
#pragma once

#include "core/model/family.h"

typedef struct {
    const qd_family *family;
    int32_t layers, width, ffn, heads, kv_heads, head_dim, vocabulary, context;
    float epsilon;
    double rope_theta;
    int32_t mask_token, end_token; /* -1: none */
    bool tied;                     /* the head is the embedding */
} qd_arch;

bool qd_arch_parse(qd_arch *arch, const json_t *config, qd_error *err);

/* A layer's distinct inputs. The modules that read one are stacked, and treated as one linear. */
typedef enum { QD_QKV, QD_OUT, QD_GATE_UP, QD_DOWN, QD_SITES } qd_site;

extern const char *const qd_site_names[QD_SITES];

typedef struct {
    int32_t layer;
    qd_site site;
    int64_t rows, cols;
} qd_shape;

qd_shape qd_arch_shape(const qd_arch *arch, int32_t layer, qd_site site);

typedef struct {
    char text[128];
} qd_name;

/* One module of a stack. */
typedef struct {
    qd_name module;
    int64_t first, rows;
} qd_slice;

/* For `for (int i = 0; qd_arch_slice(&slice, arch, shape, i); i++)`. */
bool qd_arch_slice(qd_slice *slice, const qd_arch *arch, qd_shape shape, int index);

/* "model.layers.3." and `module`; then "MODULE.SUFFIX". */
qd_name qd_layer_module(const qd_arch *arch, int32_t layer, const char *module);
qd_name qd_tensor_name(const char *module, const char *suffix);
/* The layer that a tensor's name puts it in, or -1. */
int32_t qd_tensor_layer(const qd_arch *arch, const char *name);

/* {name: {"shape": [...], "optional": bool}} for every tensor that a checkpoint may hold. */
json_t *qd_arch_tensors(const qd_arch *arch);

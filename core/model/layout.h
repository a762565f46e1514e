/* The names and shapes of a model's tensors. */
#pragma once

#include "core/model/arch.h"

/* A layer's distinct inputs. The modules that read one are stacked, and treated as one linear.
 * In a layer with experts, QD_GATE_UP and QD_DOWN are the always-on expert's. */
typedef enum {
    QD_QKV,
    QD_OUT,
    QD_GATE_UP,
    QD_DOWN,
    QD_EXPERT_GATE_UP,
    QD_EXPERT_DOWN,
    QD_SITES,
} qd_site;

extern const char *const qd_site_names[QD_SITES];

typedef struct {
    int32_t layer; /* that stores it */
    qd_site site;
    int64_t rows, cols; /* rows: of all its experts together; 0 where the layer has no such site */
    int32_t experts;    /* 1 unless it is routed */
} qd_shape;

qd_shape qd_arch_shape(const qd_arch *arch, int32_t layer, qd_site site);

/* For `for (qd_shape shape = {0}; qd_arch_next_shape(arch, &shape);)`: every linear, once. */
bool qd_arch_next_shape(const qd_arch *arch, qd_shape *shape);

static inline bool qd_site_is_routed(qd_site site) {
    return site >= QD_EXPERT_GATE_UP;
}

/* Whether its output is added to the state. The others read a norm's output. */
static inline bool qd_site_writes_state(qd_site site) {
    return site == QD_OUT || site == QD_DOWN || site == QD_EXPERT_DOWN;
}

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
qd_name qd_first_module(const qd_arch *arch, qd_shape shape);

/* "model.layers.3." and `module`; then "MODULE.SUFFIX". */
qd_name qd_layer_module(const qd_arch *arch, int32_t layer, const char *module);
qd_name qd_tensor_name(const char *module, const char *suffix);
/* The layer that a tensor's name puts it in, or -1. */
int32_t qd_tensor_layer(const qd_arch *arch, const char *name);

/* {name: {"shape": [...], "optional": bool}} for every tensor that a checkpoint may hold. */
json_t *qd_arch_tensors(const qd_arch *arch);

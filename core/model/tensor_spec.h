/* One row of a model's table of tensors: what it is, where it lies, and how it is used. Checking,
 * loading, rotation and export are loops over these rows, and methods ask them for properties. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { QD_MAX_PARTS = 3, QD_NO_LAYER = -1 };

/* Within a layer, a GGUF file has them in this order. */
typedef enum {
    QD_EMBEDDING,
    QD_NORM,       /* of the whole state */
    QD_INNER_NORM, /* within a sublayer, as of each head */
    QD_ROUTER,     /* or another small matrix of gates, which is never quantized */
    QD_FILTER,     /* a convolution's taps, which a checkpoint stores as rows x 1 x cols */
    QD_VECTOR,
    QD_LINEAR,
    QD_HEAD,
} qd_tensor_kind;

typedef struct {
    int64_t rows, cols; /* rows: of all its experts together. A vector has no `cols` */
    int32_t experts;    /* 1 unless it is routed */
} qd_shape;

/* A module's name within its layer or its expert, and llama.cpp's name for it. */
typedef struct {
    const char *module, *gguf;
} qd_names;

typedef enum { QD_WHOLE, QD_QUERY, QD_KEY, QD_VALUE, QD_GATE, QD_UP } qd_part_role;

/* Projections that read one input are stacked into one linear, as its parts. Adjacent parts with
 * the same name are fused: they are one module in the checkpoint, or one tensor in a GGUF file. */
typedef struct {
    qd_part_role role;
    qd_names names;
    int64_t first, rows; /* within one expert */
} qd_part;

typedef struct {
    bool allowed;
    bool in_gguf;    /* llama.cpp applies it */
    const char *key; /* the config's flag that loaders go by, if there is one */
} qd_bias_rule;

typedef enum { QD_READS_STATE, QD_READS_HEADS, QD_READS_HIDDEN, QD_READS_LATENT } qd_input_kind;
typedef enum { QD_NO_EXPERT, QD_SHARED_EXPERT, QD_ROUTED_EXPERT } qd_expert_kind;
typedef enum { QD_SPLIT_ROWS, QD_SPLIT_COLS } qd_split;

/* What llama.cpp wants in a tensor's place. See core/export/gguf/forms.h. */
typedef enum { QD_AS_STORED, QD_NEGATED_EXP, QD_KEYS_AND_VALUES } qd_gguf_form;

typedef struct qd_tensor_spec qd_tensor_spec;
struct qd_tensor_spec {
    qd_tensor_kind kind;
    int32_t index;      /* in the table */
    int32_t layer;      /* that stores it */
    const char *prefix; /* of layers' modules, as "model.layers" */
    bool in_trunk;      /* outside the layers, and named beside them: as "model.MODULE" */
    const char *suffix; /* "weight", or else `names.gguf` has its own. It may be empty */
    qd_shape shape;
    qd_part parts[QD_MAX_PARTS];
    int32_t part_count;
    float offset;               /* a norm's gain is this plus what is stored */
    const qd_tensor_spec *norm; /* that feeds it, if one does */
    qd_gguf_form gguf_form;
    /* Where each module ends with the value heads of a delta rule: the rows that each one has, or
     * the columns if it reads them. */
    int32_t value_head;

    /* The rest is for linears. */
    const char *label; /* in diagnostics */
    qd_input_kind reads;
    int32_t head_dim;      /* where its rows or columns are heads */
    bool ends_sublayer;    /* its output is as wide as the state, and goes towards it */
    float residual_factor; /* the state gains this times the output; 0 if more lies between */
    qd_split split;        /* among GPUs, under tensor parallelism */
    qd_expert_kind expert;
    const char *pool; /* a routed one's expert 7 is POOL.7.MODULE */
    qd_bias_rule bias;
    int32_t slot; /* among its sublayer's linears */
    int32_t uses; /* sublayers; more than one where layers share a pool of experts */
    const struct qd_sublayer *first_use, *last_use;
};

static inline bool qd_is_routed(const qd_tensor_spec *spec) {
    return spec->expert == QD_ROUTED_EXPERT;
}

typedef struct {
    char text[128];
} qd_name;

/* "MODULE.SUFFIX", or the module alone for an empty suffix. */
qd_name qd_tensor_name(const char *module, const char *suffix);
/* `module`, within the tensor's layer. */
qd_name qd_layer_module(const qd_tensor_spec *spec, const char *module);
qd_name qd_part_module(const qd_tensor_spec *spec, int32_t part, int32_t expert);
qd_name qd_first_module(const qd_tensor_spec *spec);
/* The checkpoint's name for a tensor that is one module. */
qd_name qd_spec_name(const qd_tensor_spec *spec);

/* Whether a part is in the same module as the one before it. */
bool qd_part_is_fused(const qd_tensor_spec *spec, int32_t part);

/* One module of the checkpoint, and its rows of the stack. */
typedef struct {
    qd_name name;
    int64_t first, rows;
    int32_t part, end_part, expert;
} qd_module;

/* For `for (qd_module module = {0}; qd_next_module(&module, spec);)`. */
bool qd_next_module(qd_module *module, const qd_tensor_spec *spec);

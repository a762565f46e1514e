/* The table of tensor operations that every method is written against. Each back end is a module
 * that exports one symbol, `qd_backend`, and drives one device for the life of the process.
 *
 * - Outputs come first. Pointers to data are device pointers unless they are called `host`.
 *   Structs are passed by value and hold device pointers.
 * - "work" marks a matrix of the back end's `work_type`, the type that products take: fp32 on the
 *   CPU and bf16 on a GPU. "real" marks one that is either fp32 or work. All else is fp32.
 * - Attention, transforms and GPTQ's feedback may multiply in bf16, except under "cpu-exact".
 * - Any matrix may be a view, with a stride above its width, and may have no rows.
 * - Operations run in order. Only `download` and `wait` wait for the device. A back end keeps its
 *   own workspace, which grows on first use, so that a repeated step allocates nothing.
 * - Sums have a fixed order: the same call gives the same bits, with any number of threads.
 * - Nothing returns an error. A fault goes to the handler given to `open`. */
#pragma once

#include "kernels/math/grid.h"
#include "kernels/math/network.h"
#include "kernels/math/router.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    QD_BACKEND_VERSION = 10,
    QD_MAX_FACTOR = 256,   /* of a transform's two Kronecker factors */
    QD_MAX_HEAD_DIM = 512, /* and it is even */
    QD_MAX_DELTA_DIM = 256,
};

/* Row-major. Absent where `data` is NULL. */
typedef struct {
    void *data;
    qd_type type;
    int64_t rows, cols, stride; /* stride: elements from one row to the next */
} qd_mat;

QD_INLINE qd_mat qd_mat_of(void *data, qd_type type, int64_t rows, int64_t cols) {
    qd_mat m = {data, type, rows, cols, cols};
    return m;
}

QD_INLINE void *qd_mat_at(qd_mat m, int64_t row, int64_t col) {
    return (char *)m.data + (row * m.stride + col) * qd_type_size(m.type);
}

/* Views. A view of an absent matrix is absent. */
QD_INLINE qd_mat qd_mat_rows(qd_mat m, int64_t first, int64_t count) {
    m.data = m.data ? qd_mat_at(m, first, 0) : m.data;
    m.rows = count;
    return m;
}

QD_INLINE qd_mat qd_mat_cols(qd_mat m, int64_t first, int64_t count) {
    m.data = m.data ? qd_mat_at(m, 0, first) : m.data;
    m.cols = count;
    return m;
}

/* Up to so many rows and columns: fewer at the edges. */
QD_INLINE qd_mat qd_mat_block(qd_mat m, int64_t top, int64_t left, int64_t rows, int64_t cols) {
    return qd_mat_cols(qd_mat_rows(m, top, QD_MIN(rows, m.rows - top)), left,
                       QD_MIN(cols, m.cols - left));
}

/* `zeros` is absent for a symmetric grid. */
QD_INLINE qd_qparams qd_qparams_at(qd_mat scales, qd_mat zeros, qd_grid grid, int64_t row,
                                   int64_t group) {
    qd_qparams qparams = {((const float *)scales.data)[row * scales.stride + group],
                          zeros.data ? ((const float *)zeros.data)[row * zeros.stride + group]
                                     : qd_grid_middle(grid)};
    return qparams;
}

enum {
    QD_TRANSPOSE_A = 1,
    QD_TRANSPOSE_B = 2,
    QD_ACCUMULATE = 4,
    QD_UPPER = 8, /* the product is square, and what lies below its diagonal may be left out */
    QD_APPROXIMATE = 16, /* the inputs may be rounded, by no more than to bf16 */
    QD_PREPACKED_B = 32, /* with that and QD_TRANSPOSE_B: b's data comes from `prepack` */
};

enum {
    QD_TURN_BACK = 1,
    QD_TURN_ADJACENT = 2, /* pair i is 2 i and 2 i + 1 */
    QD_TURN_LAST = 4,     /* the part that turns is at the end of each head */
};

/* One sequence of a batch. Its queries are the last `queries` positions of its `keys`. */
typedef struct {
    int32_t first_query, queries; /* rows of q */
    int32_t first_key, keys;      /* rows of k and v */
    int32_t sequence;             /* its row of a scan's memory */
} qd_span;

typedef struct {
    qd_mat q;    /* work, rows x (heads * head_dim) */
    qd_mat k, v; /* work, rows x (kv_heads * head_dim); head h reads h / (heads / kv_heads) */
    const qd_span *spans;
    int32_t span_count, most_queries, most_keys, head_dim;
    qd_mask mask;
    float scale; /* of the scores: positive, and usually 1 / sqrt(head_dim) */
} qd_attention;

/* Sequences that an operation goes along. What it must remember of each from one call to the next
 * is in `memory`, which is not read for a span with no earlier keys. Without it, none has any. */
typedef struct {
    const qd_span *spans;
    int32_t span_count, most_queries;
    qd_mat memory;
} qd_scan;

/* SiLU of a causal convolution of each column. Its memory is the last taps - 1 rows of `in`. */
typedef struct {
    qd_scan scan;
    qd_mat in;   /* work */
    qd_mat taps; /* work, a row for each column of `in`; the last tap is the token's own */
} qd_convolution;

/* Gated DeltaNet: see delta_rule.h. Its memory is each head's value_dim x key_dim state. */
typedef struct {
    qd_scan scan;
    qd_mat q, k;  /* rows x (key heads * key_dim) */
    qd_mat v;     /* rows x (heads * value_dim) */
    qd_mat gates; /* rows x (2 * heads): each head's a, and then each one's b */
    const float *log_rates, *step_biases; /* for each head */
    int32_t key_dim, value_dim;
    bool tiled; /* head h reads key head h % key heads, and not h / (heads / key heads) */
    /* The forward pass writes these for the backward pass. */
    qd_mat factors; /* as `gates`: decays, and then strengths */
    qd_mat misses;  /* as v; may be absent */
} qd_delta_rule;

typedef struct {
    qd_mat q, k, v, gates;
} qd_delta_gradients;

/* x -> L^T X R, where X is x * scale seen as a row-major a x c matrix: diag(scale) (L kron R).
 * `scale` (a * c) may be NULL. `left` (a x a) and `right` (c x c) are both given or both NULL.
 * The same struct points at a transform's gradient. */
typedef struct {
    float *scale, *left, *right;
    int32_t a, c;
} qd_transform;

/* Transform, clip and round, row by row: see qd_group_fit. Every stage is optional. */
typedef struct {
    qd_transform transform;
    qd_grid grid;
    float *clips; /* NULL, or the logits {low, high} */
    bool per_row; /* weights: a pair for each row, which also clamps it; else one pair for all */
} qd_quantizer;

/* Any part may be absent. */
typedef struct {
    qd_mat values;        /* real, rows x cols */
    qd_mat codes;         /* u8, rows x cols: qd_code_bits */
    qd_mat scales, zeros; /* rows x groups */
} qd_quantized;

/* A weight as artifacts store it: see math/pack.h. */
typedef struct {
    qd_mat words;         /* i32, rows x qd_packed_words(cols, bits) */
    qd_mat scales, zeros; /* rows x groups; zeros is absent for a symmetric grid */
    qd_grid grid;
    int64_t cols;
    const void *prepacked; /* optional: from `prepack_codes` */
} qd_packed;

/* Stacked n x n Hessians, factored. Place i of a matrix stands for column orders[i] of its weight,
 * whose rows are stacked in the same way. */
typedef struct {
    qd_mat factors;        /* H = U^T U, with U in the upper triangle and anything below it */
    const int32_t *orders; /* n for each matrix */
} qd_factored;

/* With neither of the first two, every column's error counts alike. */
typedef struct {
    /* For GPTQ. Its orders keep each aligned 32 and 16 columns together, and each 8 as they are. */
    qd_factored factored;
    qd_mat importance; /* as for `search`; not read if there are factors */
    bool searches;     /* else each group's scale comes from its values by a fixed rule */
} qd_block_rounding;

/* How many matrices are stacked in its weight. */
QD_INLINE int64_t qd_block_rounding_count(qd_block_rounding rounding) {
    qd_mat factors = rounding.factored.factors;
    return factors.data               ? factors.rows / factors.cols
           : rounding.importance.data ? rounding.importance.rows
                                      : 1;
}

/* What a row of logits asks of `choose`. */
typedef struct {
    uint64_t key;   /* token t draws qd_gumbel(qd_key(key, t)) */
    int32_t target; /* a token whose probability is wanted */
} qd_draw;

/* All under the softmax of the row as given. Ties go to the lower token. */
typedef struct {
    int32_t token;  /* the argmax of logits + temperature * noise */
    float log_prob; /* of `token`; exact near certainty, where it orders commits */
    float margin;   /* the best probability less the second best */
    float entropy;
    float target_log_prob;
} qd_choice;

/* Must not return. */
typedef void qd_fault_handler(bool out_of_memory, const char *message);

typedef struct {
    int32_t version;
    qd_type work_type;

    /* The number of devices. With none, *why says what is missing. */
    int (*count)(const char **why);
    /* Writes a device's model name and returns its memory in bytes, without opening it. */
    int64_t (*describe)(int index, char *name, size_t size);
    /* Why that device can never be opened, or NULL. The text lasts until the next call. */
    const char *(*why_unfit)(int index);
    void (*open)(int index, qd_fault_handler *fault);
    /* Of that memory, what other programs leave to this one just now. */
    int64_t (*free_bytes)(void);

    void *(*alloc)(int64_t bytes); /* aligned to 256 bytes, not zeroed */
    void (*free)(void *data);      /* after the operations already issued */
    /* Between dense host rows, which need not be aligned, and `m`. Float types are converted;
     * i32 and u8 must match. `upload` has read the host's bytes when it returns. */
    void (*upload)(qd_mat m, const void *host, qd_type host_type);
    void (*download)(void *host, qd_type host_type, qd_mat m);
    void (*wait)(void);

    void (*zero)(qd_mat m);
    void (*copy)(qd_mat out, qd_mat in);              /* both real */
    void (*transpose)(qd_mat out, qd_mat in);         /* both real */
    void (*add)(qd_mat out, qd_mat in, float factor); /* both real; out += factor * in */
    /* out[i] = the sum over j < count of shares[i * count + j] * in[rows[i * count + j]], or +=.
     * Both are real. NULL `rows` count from 0, and NULL `shares` are 1. */
    void (*mix)(qd_mat out, qd_mat in, const int32_t *rows, const float *shares, int32_t count,
                bool accumulate);
    void (*add_bias)(qd_mat m, const float *bias);     /* m is real */
    void (*row_dots)(float *dots, qd_mat a, qd_mat b); /* both real */
    /* For stacked symmetric matrices, of which only the upper triangles are read: a matrix's dots
     * add up to the sum of all its a_ij b_ij. */
    void (*triangle_dots)(float *dots, qd_mat a, qd_mat b);
    /* most[j] = max(most[j], |m[i][j]|); m is real. */
    void (*column_absmax)(float *most, qd_mat m);

    /* c (real) = a b, or += with QD_ACCUMULATE; a and b are work. Sums are fp32. */
    void (*matmul)(qd_mat c, qd_mat a, qd_mat b, int flags);

    /* RMS norm over each run of `width` columns. All matrices are real; out may be in. */
    void (*norm)(qd_mat out, qd_mat in, const float *gain, int64_t width, float epsilon);
    /* d_in may be d_out where it does not accumulate. */
    void (*norm_backward)(qd_mat d_in, qd_mat d_out, qd_mat in, const float *gain, int64_t width,
                          float epsilon, bool accumulate);
    /* Turns dimension i of each head of m (work) with i + r / 2, in place, and leaves those from r
     * on alone. r is the width of `table`, even and at most head_dim: a row is one position's
     * r / 2 cosines, then its sines. `flags` are the QD_TURN ones. */
    void (*rope)(qd_mat m, int32_t head_dim, qd_mat table, const int32_t *positions, int flags);
    /* out (work, as q) = softmax(scale q k^T) v. `log_sums` (rows of q x heads) may be absent; it
     * gets each softmax's log-sum-exp, for the backward pass. */
    void (*attend)(qd_mat out, qd_mat log_sums, qd_attention attention);
    /* All work but log_sums. Each span has queries == keys and first_query == first_key. */
    void (*attend_backward)(qd_mat d_q, qd_mat d_k, qd_mat d_v, qd_mat d_out, qd_mat out,
                            qd_mat log_sums, qd_attention attention);
    /* The backward passes take no memory. This one spoils d_out, and d_in is work. */
    void (*convolve)(qd_mat out, qd_convolution convolution);
    void (*convolve_backward)(qd_mat d_in, qd_mat d_out, qd_convolution convolution);
    void (*delta_rule)(qd_mat out, qd_delta_rule rule);
    void (*delta_rule_backward)(qd_delta_gradients d, qd_mat d_out, qd_mat out, qd_delta_rule rule);
    /* out = activation(gate) * up. All work. A row of gate_up is the gate, then up; d_gate_up may
     * be gate_up. */
    void (*glu)(qd_mat out, qd_mat gate_up, qd_activation activation);
    void (*glu_backward)(qd_mat d_gate_up, qd_mat d_out, qd_mat gate_up, qd_activation activation);
    /* qd_route_row for each row, into top_k experts and shares. Spoils `logits`. */
    void (*route)(int32_t *experts, float *shares, qd_mat logits, const float *bias,
                  qd_router router);

    /* `in` is real. */
    void (*quantize)(qd_quantized out, qd_mat in, qd_quantizer quantizer);
    /* Writes d_in (real; may be absent, or be d_values) and adds to each part of d_transform and
     * d_clips that the quantizer has. d_values is real. The forward pass is recomputed. */
    void (*quantize_backward)(qd_mat d_in, qd_transform d_transform, float *d_clips,
                              qd_mat d_values, qd_mat in, qd_quantizer quantizer);
    /* What weights take so that products are unchanged: 1 / scale, L^-T and R^-T, in double
     * precision. The arrays of structs are on the host. A singular factor gives non-finite ones. */
    void (*invert)(const qd_transform *inverses, const qd_transform *transforms, int count);
    /* Adds to d_transforms: -B G^T B for a factor's inverse B with gradient G. */
    void (*invert_backward)(const qd_transform *d_transforms, const qd_transform *d_inverses,
                            const qd_transform *inverses, int count);

    /* Fills out.scales and out.zeros with what math/search.h finds for the error
     * sum_j importance[j] (x_j - q_j)^2. `importance` has a row for each matrix of the stacked
     * `weight` (real), or is absent for 1. */
    void (*search)(qd_quantized out, qd_mat weight, qd_grid grid, qd_mat importance);
    /* Writes out.codes, nearest with the given out.scales and out.zeros. `weight` is real. */
    void (*encode)(qd_quantized out, qd_mat weight, qd_grid grid);
    /* For stacked symmetric matrices, of which only the upper triangles are read: that of `out`
     * gets H[orders[i]][orders[j]], plus that matrix's damping on the diagonal. */
    void (*arrange)(qd_mat out, qd_mat hessians, const int32_t *orders, const float *dampings);
    /* In place, into a qd_factored's factors. A failure is not 0: not positive definite. */
    void (*cholesky)(int32_t *failures, qd_mat matrices);
    void (*solve)(qd_mat m, qd_factored factored); /* m = m H^-1, in the weight's own order */
    /* GPTQ: writes out.codes, with the given out.scales and out.zeros. From the
     * last place j to the first, q_j = round(w_j + sum over k > j of (w_k - q_k) U_jk / U_jj). */
    void (*round_columns)(qd_quantized out, qd_mat weight, qd_grid grid, qd_factored factored);
    /* For a grid that has blocks: writes out.codes, out.scales and out.zeros, a group at a time, as
     * math/blocks.h does. `weight` is real. */
    void (*round_blocks)(qd_quantized out, qd_mat weight, qd_grid grid, qd_block_rounding rounding);

    void (*pack)(qd_mat words, qd_mat codes, int bits);
    void (*unpack)(qd_mat out, qd_packed weight); /* out is real */
    /* out (real) = x weight^T, or += with `accumulate`, summed in integers. x is `codes` and one
     * of `scales` per row, symmetric at `bits`. The weight is symmetric with one scale per row. */
    void (*matmul_integer)(qd_mat out, qd_mat codes, const float *scales, int bits,
                           qd_packed weight, bool accumulate);

    /* *loss = sum_i weights[i] |out_i - target_i|^2, with weights of 1 where NULL. d_out may be
     * absent or be out; it gets the gradient divided by *loss, and 0 where *loss is 0. */
    void (*loss)(float *loss, qd_mat d_out, qd_mat out, qd_mat target, const float *weights);
    /* One qd_adamw_update of `count` parameters; none at all if any gradient is not finite. */
    void (*adamw)(float *values, float *means, float *squares, const float *grads,
                  const float *rates, int64_t count, qd_adamw settings);

    void (*soft_cap)(qd_mat logits, float limit); /* in place */
    void (*softmax)(qd_mat out, qd_mat logits);   /* out is work */
    /* In place: divides by the temperature, then sets to -infinity all but the smallest set of
     * best tokens whose probability exceeds top_p, and all but the best top_k (0: no limit).
     * Tokens that tie with the last one kept are kept. */
    void (*filter)(qd_mat logits, float temperature, float top_p, int32_t top_k);
    void (*choose)(qd_choice *choices, qd_mat logits, const qd_draw *draws, float temperature);
    /* Row i of `out`: KL(p, q) and |p - q|^2, for the softmaxes of row i of the two. */
    void (*compare)(qd_mat out, qd_mat p_logits, qd_mat q_logits);

    /* Optional: a weight in the form that products would otherwise give it at each call. That
     * changes no result. `input_bits` is 0 for floats, and the size is 0 where there is no such
     * form. */
    int64_t (*prepacked_bytes)(int64_t rows, int64_t cols, int input_bits, int weight_bits);
    void (*prepack)(void *out, qd_mat weight); /* work */
    void (*prepack_codes)(void *out, qd_packed weight, int input_bits);
} qd_ops;

/* The names in qd_ops, in its order, for a back end to declare its functions and fill its table. */
// clang-format off
#define QD_OPERATIONS(X)                                                                           \
    X(count) X(describe) X(why_unfit) X(open) X(free_bytes)                                        \
    X(alloc) X(free) X(upload) X(download) X(wait)                                                 \
    X(zero) X(copy) X(transpose) X(add) X(mix) X(add_bias) X(row_dots) X(triangle_dots)            \
    X(column_absmax) X(matmul)                                                                     \
    X(norm) X(norm_backward) X(rope) X(attend) X(attend_backward)                                  \
    X(convolve) X(convolve_backward) X(delta_rule) X(delta_rule_backward) X(glu) X(glu_backward)   \
    X(route) X(quantize) X(quantize_backward) X(invert) X(invert_backward) X(search)               \
    X(encode) X(arrange) X(cholesky) X(solve) X(round_columns) X(round_blocks) X(pack) X(unpack)   \
    X(matmul_integer) X(loss) X(adamw) X(soft_cap) X(softmax) X(filter) X(choose) X(compare)
#define QD_PREPACKING(X) X(prepacked_bytes) X(prepack) X(prepack_codes)
// clang-format on

extern __attribute__((visibility("default"))) const qd_ops qd_backend;

#ifdef __cplusplus
}
#endif

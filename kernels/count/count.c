#include "kernels/count/count.h"

#include "kernels/math/search.h"

/* Every operation has its real signature, and needs only the shapes. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters, readability-non-const-parameter)

static qd_count *current;
static uintptr_t next_address;
static struct {
    const void *choices;
    int64_t experts;
} routed;

/* Work on activations grows with the width and work on weights with its square, so a price is
 * linear in 1 / width. Far from the timed widths that would magnify noise, hence the bounds. */
static double price_at(qd_price price, double width) {
    double narrow = price.narrow.seconds, wide = price.wide.seconds;
    if (!price.narrow.width)
        return wide;
    double place =
        (1 / width - 1 / price.wide.width) / (1 / price.narrow.width - 1 / price.wide.width);
    double seconds = wide + place * (narrow - wide);
    return place < 0 ? fmin(fmax(seconds, 0.6 * wide), wide) : fmax(seconds, fmin(narrow, wide));
}

static void charge(qd_task task, double units, int64_t width) {
    current->seconds += units * price_at(current->prices[task], (double)QD_MAX(width, 16));
}

static double size_of(qd_mat m) {
    return (double)m.rows * (double)m.cols;
}

static void charge_each(qd_task task, double times, qd_mat m) {
    charge(task, times * size_of(m), m.cols);
}

/* kernels/cuda has three buffers that only grow. */
static void reserve(double first, double second, double third) {
    const double asked[] = {first, second, third};
    for (int i = 0; i < 3; i++)
        current->buffers[i] = fmax(current->buffers[i], asked[i]);
}

int64_t qd_count_workspace(const qd_count *count) {
    /* An allowance for the libraries' code and buffers, and for all that is too small to count. */
    enum { LIBRARY_BYTES = 512 << 20 };
    return LIBRARY_BYTES + (int64_t)(count->buffers[0] + count->buffers[1] + count->buffers[2]);
}

static void *count_alloc(int64_t bytes) {
    next_address += (uintptr_t)bytes;
    return (void *)(next_address - (uintptr_t)bytes); // NOLINT(performance-no-int-to-ptr)
}

static void count_free(void *data) {}

static void count_wait(void) {}

static void count_upload(qd_mat m, const void *host, qd_type host_type) {
    charge_each(QD_TRANSFER, 1, m);
}

static void count_download(void *host, qd_type host_type, qd_mat m) {
    charge_each(QD_TRANSFER, 1, m);
    if (m.data != routed.choices)
        return;
    for (int32_t i = 0, expert = 0; i < m.cols;
         i++, expert = expert + 1 < routed.experts ? expert + 1 : 0)
        ((int32_t *)host)[i] = expert;
    routed.choices = NULL;
}

static void count_route(int32_t *experts, float *shares, qd_mat logits, const float *bias,
                        qd_router router) {
    charge_each(QD_ELEMENTWISE, 20 + 4 * router.top_k, logits);
    routed.choices = experts;
    routed.experts = logits.cols;
}

static void count_zero(qd_mat m) {
    charge_each(QD_ELEMENTWISE, 1, m);
}

static void count_copy(qd_mat out, qd_mat in) {
    charge_each(QD_ELEMENTWISE, 1, out);
}

static void count_transpose(qd_mat out, qd_mat in) {
    charge_each(QD_ELEMENTWISE, 4, out);
}

static void count_add(qd_mat out, qd_mat in, float factor) {
    charge_each(QD_ELEMENTWISE, 1, out);
}

static void count_mix(qd_mat out, qd_mat in, const int32_t *rows, const float *shares,
                      int32_t count, bool accumulate) {
    charge_each(QD_ELEMENTWISE, count, out);
}

static void count_add_bias(qd_mat m, const float *bias) {
    charge_each(QD_ELEMENTWISE, 1, m);
}

static void count_row_dots(float *dots, qd_mat a, qd_mat b) {
    charge_each(QD_ELEMENTWISE, 1, a);
}

static void count_triangle_dots(float *dots, qd_mat a, qd_mat b) {
    charge_each(QD_ELEMENTWISE, 1, a);
}

static void count_column_absmax(float *most, qd_mat m) {
    charge_each(QD_ELEMENTWISE, 1, m);
}

/* The side of the square weight that has as many entries for each of its inputs and outputs. */
static int64_t width_like(int64_t rows, int64_t cols) {
    return 2 * rows * cols / QD_MAX(rows + cols, 1);
}

static double reading_share(bool prepacked) {
    return prepacked ? 0.4 : 1;
}

static void count_matmul(qd_mat c, qd_mat a, qd_mat b, int flags) {
    int64_t depth = flags & QD_TRANSPOSE_A ? a.rows : a.cols;
    if (flags & QD_UPPER) {
        charge_each(QD_GRAM, (double)depth / 2, c);
        charge_each(QD_ELEMENTWISE, 1, c);
        return;
    }
    charge(QD_PRODUCT, size_of(c) * (double)depth, width_like(c.cols, depth));
    charge_each(QD_READ_FACTOR, reading_share(flags & QD_PREPACKED_B), b);
}

static void count_matmul_integer(qd_mat out, qd_mat codes, const float *scales, int bits,
                                 qd_packed weight, bool accumulate) {
    enum { MOST_SUMS = 1 << 26, BAND_ROWS = 256 };
    double rows = (double)out.cols, cols = (double)weight.cols;
    charge(QD_INTEGER_PRODUCT, size_of(out) * cols, width_like(out.cols, weight.cols));
    charge(QD_READ_FACTOR, reading_share(weight.prepacked) * rows * cols, weight.cols);
    /* pack.cu: both sides as bytes, and a band of sums */
    reserve(rows * (cols + 4), (double)out.rows * (cols + 4),
            4 * fmin(size_of(out), MOST_SUMS + BAND_ROWS * rows));
}

static void count_norm(qd_mat out, qd_mat in, const float *gain, int64_t width, float epsilon) {
    charge_each(QD_NORMALIZE, 1, out);
}

static void count_norm_backward(qd_mat d_in, qd_mat d_out, qd_mat in, const float *gain,
                                int64_t width, float epsilon, bool accumulate) {
    charge_each(QD_NORMALIZE, 2, in);
}

static void count_rope(qd_mat m, int32_t head_dim, qd_mat table, const int32_t *positions,
                       int flags) {
    charge_each(QD_NORMALIZE, 1, m);
}

static void charge_attention(qd_task task, qd_attention a) {
    enum { OVERHANG = 32 }; /* of tiles, over the diagonal */
    double keys = fmin(a.most_keys, (double)a.k.rows / a.span_count);
    if (a.mask.causal && a.most_queries > QD_MAX(2 * a.mask.block, 1))
        keys = fmin(keys, keys / 2 + OVERHANG);
    if (a.mask.window)
        keys = fmin(keys, a.mask.window);
    charge(task, size_of(a.q) * keys, a.head_dim);
}

static void count_attend(qd_mat out, qd_mat log_sums, qd_attention attention) {
    charge_attention(QD_ATTEND, attention);
}

static void count_attend_backward(qd_mat d_q, qd_mat d_k, qd_mat d_v, qd_mat d_out, qd_mat out,
                                  qd_mat log_sums, qd_attention attention) {
    charge_attention(QD_ATTEND_BACKWARD, attention);
}

static void count_convolve(qd_mat out, qd_convolution convolution) {
    charge_each(QD_GATE_VALUES, 1 + (double)convolution.taps.cols, out);
}

static void count_convolve_backward(qd_mat d_in, qd_mat d_out, qd_convolution convolution) {
    charge_each(QD_GATE_VALUES, 2 + 2 * (double)convolution.taps.cols, d_in);
}

/* A value's line of the state takes about as long as attention to so many keys. */
static void charge_sweeps(double count, qd_delta_rule rule) {
    charge(QD_ATTEND, count * 4 * size_of(rule.v) * rule.key_dim, rule.key_dim);
}

static void count_delta_rule(qd_mat out, qd_delta_rule rule) {
    charge_sweeps(1, rule);
}

static void count_delta_rule_backward(qd_delta_gradients d, qd_mat d_out, qd_mat out,
                                      qd_delta_rule rule) {
    charge_sweeps(3, rule);
}

static void count_soft_cap(qd_mat logits, float limit) {
    charge_each(QD_GATE_VALUES, 1, logits);
}

static void count_softmax(qd_mat out, qd_mat logits) {
    charge_each(QD_CHOOSE, 1, logits);
}

static void count_glu(qd_mat out, qd_mat gate_up, qd_activation activation) {
    charge_each(QD_GATE_VALUES, 1, out);
}

static void count_glu_backward(qd_mat d_gate_up, qd_mat d_out, qd_mat gate_up,
                               qd_activation activation) {
    charge_each(QD_GATE_VALUES, 1.5, d_out);
}

static void count_quantize(qd_quantized out, qd_mat in, qd_quantizer quantizer) {
    qd_transform t = quantizer.transform;
    charge_each(quantizer.grid.bits ? QD_ROUND : QD_ELEMENTWISE, 1, in);
    charge_each(QD_TRANSFORM, t.left ? t.a + t.c : 0, in);
}

static void count_quantize_backward(qd_mat d_in, qd_transform d_transform, float *d_clips,
                                    qd_mat d_values, qd_mat in, qd_quantizer quantizer) {
    enum { BLOCKS = 528, TILE_PADDING = 24 };
    qd_transform t = quantizer.transform;
    charge_each(quantizer.grid.bits ? QD_ROUND_BACKWARD : QD_ELEMENTWISE, 1, in);
    charge_each(QD_TRANSFORM_BACKWARD, t.left ? t.a + t.c : 0, in);
    /* quantize_backward.cu: each block's tiles and partial gradients, and the clips' gradients */
    double a = t.a + TILE_PADDING, c = t.c + TILE_PADDING;
    reserve(2.0 * BLOCKS * (a * a + c * c + 3 * a * c),
            4.0 * BLOCKS * ((double)in.cols + a * a + c * c),
            8 * size_of(in) / (double)qd_grid_group(quantizer.grid, in.cols));
}

static void count_invert(const qd_transform *inverses, const qd_transform *transforms, int count) {
    for (const qd_transform *t = transforms; t < transforms + count; t++)
        charge(QD_INVERT, pow(t->a, 3) + pow(t->c, 3), (int64_t)t->a * t->c);
}

static void count_invert_backward(const qd_transform *d_transforms, const qd_transform *d_inverses,
                                  const qd_transform *inverses, int count) {
    count_invert(d_transforms, inverses, count);
}

static void count_search(qd_quantized out, qd_mat weight, qd_grid grid, qd_mat importance) {
    charge_each(QD_SEARCH, 1, weight);
}

static void count_encode(qd_quantized out, qd_mat weight, qd_grid grid) {
    charge_each(QD_ROUND, 1, weight);
}

static void count_arrange(qd_mat out, qd_mat hessians, const int32_t *orders,
                          const float *dampings) {
    charge_each(QD_ELEMENTWISE, 6, out);
}

static void count_cholesky(int32_t *failures, qd_mat matrices) {
    charge_each(QD_FACTORIZE, (double)matrices.cols / 6, matrices);
}

static void count_solve(qd_mat m, qd_factored factored) {
    charge_each(QD_FACTORIZE, (double)m.cols / 2, m);
}

static void count_round_columns(qd_quantized out, qd_mat weight, qd_grid grid,
                                qd_factored factored) {
    enum { STRIP = 128 };
    charge_each(QD_ROUND_COLUMNS, (double)weight.cols / 2, weight);
    /* gptq.cu: the pulls, and a strip's errors */
    reserve(4 * size_of(weight), 4.0 * STRIP * (double)weight.rows, 0);
}

/* A trial costs about as much as two of the clip search's, and a lattice's as twenty. */
static void count_round_blocks(qd_quantized out, qd_mat weight, qd_grid grid,
                               qd_block_rounding how) {
    double trials = how.searches ? 1 + qd_group_trials(grid) : 1;
    charge_each(QD_SEARCH, trials * (qd_grid_is_lattice(grid) ? 20 : 2) / 16, weight);
    if (how.factored.factors.data)
        count_round_columns(out, weight, grid, how.factored);
}

static void count_pack(qd_mat words, qd_mat codes, int bits) {
    charge_each(QD_PACK, 1, codes);
}

static void count_unpack(qd_mat out, qd_packed weight) {
    charge_each(QD_UNPACK, 1, out);
}

static void count_loss(float *loss, qd_mat d_out, qd_mat out, qd_mat target, const float *weights) {
    charge_each(QD_NORMALIZE, d_out.data ? 2 : 1, out);
}

static void count_adamw(float *values, float *means, float *squares, const float *grads,
                        const float *rates, int64_t count, qd_adamw settings) {
    charge(QD_GATE_VALUES, 4 * (double)count, count);
}

static void count_filter(qd_mat logits, float temperature, float top_p, int32_t top_k) {
    charge_each(QD_CHOOSE, top_p < 1 || top_k ? 4 : 0.25, logits);
}

static void count_choose(qd_choice *choices, qd_mat logits, const qd_draw *draws,
                         float temperature) {
    charge_each(QD_CHOOSE, 1, logits);
}

static void count_compare(qd_mat out, qd_mat p_logits, qd_mat q_logits) {
    charge_each(QD_COMPARE, 1, p_logits);
}

static void count_prepack(void *out, qd_mat weight) {
    charge_each(QD_READ_FACTOR, 1, weight);
}

static void count_prepack_codes(void *out, qd_packed weight, int input_bits) {
    charge(QD_READ_FACTOR, (double)(weight.words.rows * weight.cols), weight.cols);
}

// NOLINTEND(misc-unused-parameters, readability-non-const-parameter)

/* There is no device to find or to open. */
#define count_count NULL
#define count_describe NULL
#define count_why_unfit NULL
#define count_open NULL
#define count_free_bytes NULL
#define ENTRY(name) .name = count_##name,

void qd_count_start(qd_count *count, const qd_price *prices, const qd_ops *real) {
    *count = (qd_count){.prices = prices,
                        .ops = {.version = QD_BACKEND_VERSION,
                                .work_type = real->work_type,
                                .prepacked_bytes = real->prepacked_bytes,
                                .prepack = count_prepack,
                                .prepack_codes = count_prepack_codes,
                                QD_OPERATIONS(ENTRY)}};
    current = count;
    next_address = (uintptr_t)1 << 60; /* which no process can map, so that a use of one faults */
    routed.choices = NULL;
}

/* Checks of transforms, clips and rounding, forward and backward.
 *
 * One flipped code moves a scale's gradient by as much as the gradient itself. So rounding is
 * checked on small integers and sparse factors, whose products are exact even in bf16 and are full
 * of ties, and dense factors are checked without rounding. */
#include "kernels/selftest/trial.h"

typedef struct {
    int64_t rows;
    int32_t a, c;
    enum { SCALE = 1, FACTORS = 2, CLIPS = 4, PER_ROW = 8, TOKENS = 7, WEIGHTS = 15 } stages;
    qd_grid grid;
} quantizing;

/* Two entries of 1 or -1 in each column. */
static float *sparse_factor(qd_trial *t, int32_t n) {
    float *values = qd_trial_draft(t, (int64_t)n * n, sizeof *values);
    for (int32_t i = 0; i < 2 * n; i++)
        values[qd_trial_pick(t, 0, n - 1) * n + i / 2] = qd_trial_pick(t, 0, 1) ? 1.0F : -1.0F;
    return values;
}

static float *factor(qd_trial *t, int32_t n, bool exact) {
    int64_t count = (int64_t)n * n;
    float *values = exact ? sparse_factor(t, n) : qd_trial_draw(t, count, 1 / sqrtf((float)n));
    return qd_trial_given(t, QD_F32, 1, count, values).data;
}

static int64_t clip_count(const quantizing *s) {
    return s->stages & PER_ROW ? 2 * s->rows : 2;
}

static qd_quantizer quantizer_of(qd_trial *t, const quantizing *s, bool exact) {
    int64_t cols = (int64_t)s->a * s->c;
    qd_quantizer quantizer = {{.a = s->a, .c = s->c}, s->grid, .per_row = s->stages & PER_ROW};
    if (s->stages & SCALE)
        quantizer.transform.scale = exact ? qd_trial_integers(t, QD_F32, 1, cols, 1, 2).data
                                          : qd_trial_uniform(t, QD_F32, 1, cols, 0.5F, 2).data;
    if (s->stages & FACTORS) {
        quantizer.transform.left = factor(t, s->a, exact);
        quantizer.transform.right = factor(t, s->c, exact);
    }
    if (s->stages & CLIPS)
        quantizer.clips = qd_trial_uniform(t, QD_F32, 1, clip_count(s), 0.5F, 4).data;
    return quantizer;
}

static void check_forward(qd_trial *t, const quantizing *s, qd_mat in, qd_quantizer quantizer) {
    /* Even exact inputs meet scales that differ in the last place. */
    const qd_tolerance but_for_flips = {0x1p-8, 0.001};
    qd_quantized out = {.values = qd_trial_output(t, in.type, in.rows, in.cols)};
    t->ops->quantize(out, in, quantizer);
    qd_trial_keep(t, "values", out.values, s->grid.bits ? but_for_flips : QD_AS_BF16_CHAIN);
    if (!s->grid.bits)
        return;
    int64_t groups = in.cols / qd_grid_group(s->grid, in.cols);
    out = (qd_quantized){.codes = qd_trial_output(t, QD_U8, in.rows, in.cols),
                         .scales = qd_trial_output(t, QD_F32, in.rows, groups),
                         .zeros = qd_trial_output(t, QD_F32, in.rows, groups)};
    t->ops->quantize(out, in, quantizer);
    qd_trial_keep(t, "codes", out.codes, (qd_tolerance){0, but_for_flips.flips});
    qd_trial_keep(t, "scales", out.scales, QD_AS_F32);
    qd_trial_keep(t, "zeros", out.zeros, QD_EXACTLY);
}

/* A gradient that is added to, or an absent one. */
static qd_mat sum_for(qd_trial *t, const float *parameters, int64_t count) {
    return parameters ? qd_trial_normal(t, QD_F32, 1, count, 1) : (qd_mat){0};
}

static void check_backward(qd_trial *t, const quantizing *s, qd_mat in, qd_quantizer quantizer,
                           bool wants_d_in) {
    qd_mat d_values = qd_trial_normal(t, in.type, in.rows, in.cols, 1);
    qd_mat d_scale = sum_for(t, quantizer.transform.scale, in.cols);
    qd_mat d_left = sum_for(t, quantizer.transform.left, (int64_t)s->a * s->a);
    qd_mat d_right = sum_for(t, quantizer.transform.right, (int64_t)s->c * s->c);
    qd_mat d_clips = sum_for(t, quantizer.clips, clip_count(s));
    qd_transform d_transform = {d_scale.data, d_left.data, d_right.data, s->a, s->c};
    t->ops->quantize_backward(wants_d_in ? d_values : (qd_mat){0}, d_transform, d_clips.data,
                              d_values, in, quantizer);
    /* A row's extremes have gradients far above the rest, and errors to match. */
    const qd_tolerance chain = {QD_AS_BF16_GRADIENT.error, s->grid.bits ? 0.002 : 0};
    qd_trial_keep(t, "d_in", d_values, wants_d_in ? chain : QD_EXACTLY);
    if (d_scale.data)
        qd_trial_keep(t, "d_scale", d_scale, chain);
    if (d_left.data) {
        qd_trial_keep(t, "d_left", d_left, chain);
        qd_trial_keep(t, "d_right", d_right, chain);
    }
    if (d_clips.data)
        qd_trial_keep(t, "d_clips", d_clips, (qd_tolerance){0.005, 0});
}

static void check_quantize(qd_trial *t, const void *settings) {
    const quantizing *s = settings;
    int64_t cols = (int64_t)s->a * s->c;
    bool exact = s->grid.bits && s->stages & FACTORS;
    qd_quantizer quantizer = quantizer_of(t, s, exact);
    for (int work = 0; work < 2; work++) {
        qd_type type = work ? t->ops->work_type : QD_F32;
        qd_mat in = exact ? qd_trial_integers(t, type, s->rows, cols, -31, 31)
                          : qd_trial_normal(t, type, s->rows, cols, 1);
        if (s->rows > 2)
            t->ops->zero(qd_mat_rows(in, 1, 1));
        check_forward(t, s, in, quantizer);
        check_backward(t, s, in, quantizer, work);
    }
}

/* Dense factors and rounding together, as in calibration. */
static void check_dense_rounding(qd_trial *t, const void *settings) {
    const quantizing *s = settings;
    qd_mat in = qd_trial_normal(t, t->ops->work_type, s->rows, (int64_t)s->a * s->c, 1);
    qd_quantized out = {.values = qd_trial_output(t, in.type, in.rows, in.cols)};
    t->ops->quantize(out, in, quantizer_of(t, s, false));
    qd_trial_keep(t, "values", out.values, (qd_tolerance){QD_AS_BF16_CHAIN.error, 0.03});
}

/* Well conditioned, but with a zero where elimination would start without pivoting. */
static float *invertible_factor(qd_trial *t, int32_t n) {
    float *values = qd_trial_draw(t, (int64_t)n * n, 0.25F / sqrtf((float)n));
    values[0] = 0;
    for (int32_t i = 0; i < n; i++)
        values[i * n + (i + 1) % n] += 1;
    return qd_trial_given(t, QD_F32, 1, (int64_t)n * n, values).data;
}

static qd_transform transform_like(qd_trial *t, qd_transform like) {
    return (qd_transform){sum_for(t, like.scale, (int64_t)like.a * like.c).data,
                          sum_for(t, like.left, (int64_t)like.a * like.a).data,
                          sum_for(t, like.right, (int64_t)like.c * like.c).data, like.a, like.c};
}

static void keep_transform(qd_trial *t, const char *name, qd_transform x) {
    if (x.scale)
        qd_trial_keep(t, name, qd_mat_of(x.scale, QD_F32, x.a, x.c), QD_AS_F32);
    if (x.left) {
        qd_trial_keep(t, name, qd_mat_of(x.left, QD_F32, x.a, x.a), QD_AS_F32);
        qd_trial_keep(t, name, qd_mat_of(x.right, QD_F32, x.c, x.c), QD_AS_F32);
    }
}

typedef struct {
    int count;
    int32_t a, c;
} inverting;

static void check_invert(qd_trial *t, const void *settings) {
    const inverting *s = settings;
    qd_transform *transforms = qd_trial_draft(t, 4 * (int64_t)s->count, sizeof *transforms);
    qd_transform *inverses = transforms + s->count, *d_inverses = inverses + s->count;
    qd_transform *d_transforms = d_inverses + s->count;
    for (int i = 0; i < s->count; i++) {
        qd_transform x = {.a = s->a + i, .c = s->c};
        if (i != 1)
            x.scale = qd_trial_uniform(t, QD_F32, 1, (int64_t)x.a * x.c, 0.5F, 2).data;
        if (i != 2) {
            x.left = invertible_factor(t, x.a);
            x.right = invertible_factor(t, x.c);
        }
        transforms[i] = x;
        inverses[i] = transform_like(t, x);
        d_inverses[i] = transform_like(t, x);
        d_transforms[i] = transform_like(t, x);
    }
    t->ops->invert(inverses, transforms, s->count);
    t->ops->invert_backward(d_transforms, d_inverses, inverses, s->count);
    for (int i = 0; i < s->count; i++) {
        keep_transform(t, "inverse", inverses[i]);
        keep_transform(t, "d_transform", d_transforms[i]);
    }
}

static void check_singular(qd_trial *t, const void *settings) {
    (void)settings;
    const float equal_rows[] = {1, 2, 1, 2};
    qd_transform x = {NULL, qd_trial_given(t, QD_F32, 1, 4, equal_rows).data,
                      invertible_factor(t, 3), 2, 3};
    qd_transform inverse = transform_like(t, x);
    t->ops->invert(&inverse, &x, 1);
    float left[4];
    t->ops->download(left, QD_F32, qd_mat_of(inverse.left, QD_F32, 2, 2));
    int32_t finite = isfinite(left[0] + left[1] + left[2] + left[3]) != 0;
    qd_trial_keep_host(t, "finite", &finite, QD_I32, 1, QD_EXACTLY);
    qd_trial_keep(t, "the other factor", qd_mat_of(inverse.right, QD_F32, 3, 3), QD_AS_F32);
}

#define QUANTIZE(name, form, ...)                                                                  \
    {                                                                                              \
        "quantize: " name, form, check_quantize, &(quantizing) {                                   \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }

const qd_check qd_quantize_checks[] = {
    QUANTIZE("no stage", QD_QUICK, 3, 1, 37, 0),
    QUANTIZE("scale and idle clips", QD_QUICK, 3, 1, 37, SCALE | CLIPS),
    QUANTIZE("rows", QD_QUICK, 5, 1, 1101, 0, {4, 0, true, false, QD_BF16}),
    QUANTIZE("clipped tokens", QD_QUICK, 5, 1, 130, SCALE | CLIPS, {8, 0, true}),
    QUANTIZE("asymmetric groups", QD_QUICK, 4, 1, 90, SCALE | CLIPS | PER_ROW, {3, 6}),
    QUANTIZE("groups of 128", QD_FULL, 3, 1, 4096, CLIPS, {4, 128, true, true, QD_F16}),
    QUANTIZE("groups of 1100", QD_FULL, 3, 1, 2200, CLIPS | PER_ROW, {2, 1100}),
    QUANTIZE("many rows", QD_FULL, 600, 1, 12, SCALE | CLIPS, {4, 6, true}),
    QUANTIZE("no rows", QD_QUICK, 0, 8, 16, TOKENS, {4, 0, true}),
    QUANTIZE("10 x 16, unrounded", QD_QUICK, 4, 10, 16, SCALE | FACTORS),
    QUANTIZE("16 x 22, unrounded", QD_QUICK, 4, 16, 22, FACTORS),
    QUANTIZE("8 x 16 tokens", QD_QUICK, 5, 8, 16, TOKENS, {4, 0, true}),
    QUANTIZE("16 x 22 weights", QD_QUICK, 5, 16, 22, WEIGHTS, {4, 0, true, false, QD_BF16}),
    QUANTIZE("5 x 32 in groups", QD_QUICK, 4, 5, 32, WEIGHTS, {4, 32}),
    QUANTIZE("1 x 7 tokens", QD_FULL, 3, 1, 7, TOKENS, {8, 0, true}),
    QUANTIZE("7 x 1 tokens", QD_FULL, 3, 7, 1, TOKENS, {4, 0, true}),
    QUANTIZE("3 x 5, many rows", QD_FULL, 600, 3, 5, TOKENS, {4, 0, true}),
    QUANTIZE("64 x 64 tokens", QD_QUICK, 3, 64, 64, TOKENS, {4, 0, true}),
    QUANTIZE("96 x 128 weights", QD_QUICK, 1, 96, 128, WEIGHTS, {4, 0, true}),
    QUANTIZE("64 x 64, unrounded", QD_FULL, 3, 64, 64, SCALE | FACTORS),
    QUANTIZE("96 x 128, unrounded", QD_FULL, 2, 96, 128, SCALE | FACTORS),
    QUANTIZE("56 x 64 weights", QD_FULL, 3, 56, 64, WEIGHTS, {4, 128, true}),
    QUANTIZE("128 x 148 tokens", QD_FULL, 2, 128, 148, TOKENS, {4, 0, true}),
    QUANTIZE("32 x 128 tokens", QD_FULL, 3, 32, 128, FACTORS | CLIPS, {4, 0, true}),
    QUANTIZE("28 x 128, unrounded", QD_FULL, 3, 28, 128, FACTORS),
    QUANTIZE("32 x 44 weights", QD_FULL, 3, 32, 44, WEIGHTS, {8, 0, true}),
    QUANTIZE("256 x 256 weights", QD_FULL, 1, 256, 256, WEIGHTS, {4, 0, true}),
    {"quantize: 64 x 64, dense factors", QD_QUICK, check_dense_rounding,
     &(quantizing){4, 64, 64, TOKENS, {4, 0, true}}},
    {"invert", QD_QUICK, check_invert, &(inverting){3, 5, 22}},
    {"invert: many", QD_FULL, check_invert, &(inverting){18, 1, 4}},
    {"invert: 128 x 148", QD_FULL, check_invert, &(inverting){1, 128, 148}},
    {"invert: 256 x 64", QD_FULL, check_invert, &(inverting){1, 256, 64}},
    {"invert: singular", QD_QUICK, check_singular},
    {"invert: none", QD_QUICK, check_invert, &(inverting){0}},
    {NULL},
};

/* Rounding, against a search of every level. Each comparison is written so that NaN fails it. */
#include "tests/unit/support.h"

#include "core/export/format.h"
#include "tests/unit/draw.h"

enum { GROUP = 32 };

/* A small float from its definition. The codes from `count` on are the same values, negated. */
static float level(qd_levels levels, int code) {
    int mantissa_bits = levels == QD_E2M1 ? 1 : 3, bias = levels == QD_E2M1 ? 1 : 7;
    int count = levels == QD_E2M1 ? 8 : 128, exponent = code % count >> mantissa_bits;
    int mantissa = code % (1 << mantissa_bits) + (exponent ? 1 << mantissa_bits : 0);
    float size = ldexpf((float)mantissa, QD_MAX(exponent, 1) - bias - mantissa_bits);
    return code < count ? size : -size;
}

static double least_error(qd_grid grid, qd_qparams qparams, float x) {
    double least = INFINITY;
    for (int code = 0; code < 1 << grid.bits; code++) {
        double value = grid.levels ? level(grid.levels, code) : (double)code - qparams.zero;
        if (grid.levels != QD_E4M3 || code % 128 != 127) /* those two are NaN */
            least = fmin(least, fabs(x - qparams.scale * value));
    }
    return least;
}

/* One that a job can ask for. test_gguf.c has ggml's types. */
static qd_grid draw_grid(void) {
    const char *const names[] = {"w2a16", "w3a16", "w4a16", "w8a16", "w4a4",
                                 "w8a8",  "fp8",   "nvfp4", "mxfp4"};
    qd_scheme_request choice = {.name = DRAW_FROM(names), .group = GROUP};
    choice.symmetric = draw_below(2);
    choice.source_type = (qd_type)draw_below(QD_F16 + 1);
    qd_scheme scheme = qd_scheme_named(choice);
    const qd_artifact_format *format = qd_artifact_formats[draw_below(3)];
    if (format->adapt)
        format->adapt(&scheme);
    qd_grid grid =
        scheme.activations.bits && draw_below(2) ? scheme.activations : scheme.weights.grid;
    return qd_grid_has_blocks(grid) ? draw_grid() : grid;
}

/* Values of about `size`: of both signs, of one, with an outlier, all equal, or all 0. */
static qd_range draw_group(float values[GROUP], float size) {
    qd_range range = {0};
    for (int i = 0, kind = draw_below(6); i < GROUP; i++) {
        float x = size * draw_normal();
        values[i] = (float[]){x, fabsf(x), -fabsf(x), i ? x / 1000 : x, size, 0}[kind];
        range = (qd_range){fminf(range.low, values[i]), fmaxf(range.high, values[i])};
    }
    return range;
}

static void values_go_to_the_nearest_level(void **state) {
    (void)state;
    for (int trial = 0; trial < 4000; trial++) {
        qd_grid grid = draw_grid();
        float values[GROUP], size = powf(10, (float)(draw_below(76) - 42));
        grid.unit = fmaxf(size / 1000, 0x1p-100F);
        qd_qparams qparams = qd_qparams_fit(grid, draw_group(values, size));
        assert_true(qd_scale_round(fabsf(qparams.scale), grid.scale_type) == fabsf(qparams.scale));
        assert_true(qd_qparams_value(qparams, qd_qparams_code(qparams, grid, 0)) == 0);
        for (int i = 0; i < GROUP; i++) {
            float code = qd_qparams_code(qparams, grid, values[i]),
                  value = qd_qparams_value(qparams, code);
            assert_true(fabs((double)values[i] - value) <=
                        least_error(grid, qparams, values[i]) + 1e-6 * fabsf(value));
            assert_true(qd_qparams_code(qparams, grid, value) == code);
            int32_t stored = qd_code_bits(grid.levels, code);
            assert_in_range(stored, 0, (1 << grid.bits) - 1);
            assert_true(qd_bits_code(grid.levels, stored) == code);
            assert_true(!grid.levels || level(grid.levels, stored) == code);
        }
    }
}

/* Where the scale's type has the range for it. That type's rounding moves the ends a little. */
static void an_integer_grid_spans_its_values_and_no_more(void **state) {
    (void)state;
    for (int trial = 0; trial < 20000; trial++) {
        qd_grid grid = draw_grid();
        float values[GROUP];
        qd_range range = draw_group(values, powf(10, (float)draw_below(4)));
        float largest = fmaxf(range.high, -range.low), span = range.high - range.low;
        if (grid.levels || largest < 0.02F)
            continue;
        qd_qparams qparams = qd_qparams_fit(grid, range);
        float step = fabsf(qparams.scale), slack = 0x1p-8F * span, top = qd_grid_top(grid);
        assert_true(step <= 1.004F * (grid.symmetric ? 2 * largest / (top - 1) : span / top));
        /* A signed scale has one level fewer on the side away from the largest value. */
        float allowed = grid.scaling == QD_SIGNED_SCALE ? step : step / 2;
        for (int i = 0; i < GROUP; i++)
            assert_true(fabsf(values[i] - qd_qparams_value(qparams, qd_qparams_code(qparams, grid,
                                                                                    values[i]))) <=
                        allowed + slack);
    }
}

static void check_halves(qd_type type, uint16_t infinity) {
    for (uint32_t bits = 0; bits <= UINT16_MAX; bits++) {
        if ((bits & 0x7FFF) + 1 >= infinity)
            continue;
        uint16_t pair[] = {(uint16_t)bits, (uint16_t)(bits + 1)}, found;
        float inner = qd_load(pair, type, 0), outer = qd_load(pair, type, 1);
        assert_true(fabsf(inner) < fabsf(outer));
        float tie = (float)(((double)inner + outer) / 2);
        const float cases[] = {inner, nextafterf(tie, inner), tie, nextafterf(tie, outer)};
        const uint16_t wanted[] = {pair[0], pair[0], pair[bits % 2], pair[1]};
        for (size_t i = 0; i < QD_COUNT(cases); i++) {
            qd_store_value(&found, type, 0, cases[i]);
            assert_int_equal(found, wanted[i]);
        }
    }
}

static void every_half_is_kept_and_ties_go_to_even(void **state) {
    (void)state;
    check_halves(QD_F16, 0x7C00);
    check_halves(QD_BF16, 0x7F80);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_go_to_the_nearest_level),
        cmocka_unit_test(an_integer_grid_spans_its_values_and_no_more),
        cmocka_unit_test(every_half_is_kept_and_ties_go_to_even),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Diagnostics and priors on cases worked by hand. */
#include "tests/unit/support.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/eval/answer.h"
#include "core/eval/stability.h"
#include "core/eval/statistics.h"
#include "core/quant/factors.h"
#include "core/quant/prior.h"
#include "kernels/math/random.h"

#define assert_near(found, wanted) assert_true(fabs((found) - (wanted)) < 1e-6)

static void answers_compare_by_value(void **state) {
    (void)state;
    assert_true(qd_answer_matches("3 + 4 = 7.\n#### 7\nQuestion: 12", "7"));
    assert_true(qd_answer_matches("It costs $1,200.0 in all.", "1200"));
    assert_true(qd_answer_matches("So it is -5.", "-5"));
    assert_true(qd_answer_matches("First 1,2 and then 9-5", "5"));
    assert_true(qd_answer_matches("####  Paris \n", "Paris"));
    assert_false(qd_answer_matches("7 it is.\n#### 70", "7"));
    assert_false(qd_answer_matches("7 it is.\n####", "7"));
    assert_false(qd_answer_matches("No number.", "0"));
}

static void lag_counts_to_the_last_disagreement(void **state) {
    (void)state;
    /* Whether the top token is still the committed one, at each later step of four. */
    static const char *const later[] = {"yyy", "nyy", "yny", "nn", ""};
    qd_commit commits[QD_COUNT(later)] = {0};
    for (size_t i = 0; i < QD_COUNT(later); i++)
        for (const char *step = later[i]; *step; step++)
            qd_commit_note(&commits[i], *step == 'n');
    qd_trace trace = {&(qd_arch){0},
                      &(qd_sequences){.count = 1},
                      {.window = QD_COUNT(later), .steps = 4},
                      commits};
    json_auto_t *ccdf = qd_stability_ccdf(&trace);
    static const double wanted[] = {1, 0.6, 0.6, 0.4, 0};
    for (size_t lag = 0; lag < QD_COUNT(wanted); lag++)
        assert_near(json_number_value(json_array_get(ccdf, lag)), wanted[lag]);
    json_auto_t *summary = qd_stability_summary(&trace);
    assert_near(qd_json_real(summary, "mean_disagree"), (1.0 / 3 + 1.0 / 3 + 1) / 4);
    assert_near(qd_json_real(summary, "never_agree"), 0.25);
}

static void a_trace_gives_back_each_state(void **state) {
    (void)state;
    qd_sequences prompts = {0}, canvas = {0};
    qd_sequences_add_copy(&prompts, (int32_t[]){7}, 1);
    qd_commit commits[] = {
        {.token = 4, .step = 1}, {.token = 5, .step = 0}, {.token = 6, .step = 2}};
    qd_trace trace = {&(qd_arch){.mask_token = 9}, &prompts, {.window = 3, .steps = 3}, commits};
    for (int32_t step = 0; step < 3; step++)
        qd_trace_state(&canvas, &trace, 0, step);
    static const int32_t wanted[] = {7, 9, 9, 9, 7, 9, 5, 9, 7, 4, 5, 9};
    assert_memory_equal(canvas.tokens, wanted, sizeof wanted);
    qd_sequences_free(&canvas);
    qd_sequences_free(&prompts);
}

static void tied_values_share_a_rank(void **state) {
    (void)state;
    assert_near(qd_spearman((double[]){1, 5, 5, 90}, (double[]){1, 2, 3, 4}, 4), 4.5 / sqrt(22.5));
}

/* Plain percentiles would hold it about 88% of the time. */
static void an_interval_of_six_values_mostly_holds_the_mean(void **state) {
    (void)state;
    int held = 0;
    for (uint64_t trial = 0; trial < 400; trial++) {
        double values[6];
        for (uint64_t i = 0; i < QD_COUNT(values); i++)
            values[i] = qd_uniform(qd_key(qd_key(7, trial), i));
        qd_bounds bounds = qd_interval(values, QD_COUNT(values));
        held += bounds.low < 0.5 && 0.5 < bounds.high;
    }
    assert_in_range(held, 368, 392);
}

static void a_prior_lies_on_the_rows_that_predict_the_window(void **state) {
    (void)state;
    qd_sequences samples = {0};
    qd_sequences_add(&samples, 4);
    qd_sequences_add(&samples, 2);
    json_auto_t *window = json_pack("[ii]", 2, 3);
    static const float wanted[2][6] = {{0.5F, 0.5F, 2, 3, 2, 3}, {0.5F, 2, 3, 0.5F, 3, 0.5F}};
    for (int shift = 0; shift < 2; shift++) {
        qd_arch arch = {&(qd_family){.shift = shift}};
        QD_AUTOFREE float *weights = qd_prior_lay(window, 0.5F, &samples, &arch);
        assert_memory_equal(weights, wanted[shift], sizeof wanted[shift]);
    }
    qd_sequences_free(&samples);
}

static void factors_are_flatquants(void **state) {
    (void)state;
    static const int32_t cases[][2] = {{64, 64}, {96, 128}, {56, 64}, {128, 148},
                                       {32, 64}, {96, 114}, {9, 10}};
    for (size_t i = 0; i < QD_COUNT(cases); i++) {
        qd_tensor_spec linear = {.shape.cols = (int64_t)cases[i][0] * cases[i][1]};
        assert_int_equal(qd_factors_of(&linear).a, cases[i][0]);
    }
}

static void hadamard_matrices_are_orthogonal_and_flat(void **state) {
    (void)state;
    static const int32_t sizes[] = {1, 2, 64, 12, 20, 28, 36, 44, 96, 148, 224, 172, 7};
    for (size_t s = 0; s < QD_COUNT(sizes); s++) {
        int64_t n = sizes[s];
        QD_AUTOFREE float *h = QD_NEW(float, n *n);
        qd_hadamard(h, sizes[s], 0);
        for (int64_t i = 0; i < n * n; i++) {
            double dot = 0;
            for (int64_t k = 0; k < n; k++)
                dot += (double)h[i / n * n + k] * h[i % n * n + k];
            assert_near(dot, i / n == i % n);
            if (n != 172 && n != 7) /* these two are random */
                assert_near(fabsf(h[i]), 1 / sqrt((double)n));
        }
    }
    assert_int_equal(qd_hadamard_factors(18944).c, 148);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(answers_compare_by_value),
        cmocka_unit_test(lag_counts_to_the_last_disagreement),
        cmocka_unit_test(a_trace_gives_back_each_state),
        cmocka_unit_test(tied_values_share_a_rank),
        cmocka_unit_test(an_interval_of_six_values_mostly_holds_the_mean),
        cmocka_unit_test(a_prior_lies_on_the_rows_that_predict_the_window),
        cmocka_unit_test(hadamard_matrices_are_orthogonal_and_flat),
        cmocka_unit_test(factors_are_flatquants),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

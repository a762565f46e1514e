/* Plans for a model of real size, which need only its config. */
#include "tests/unit/support.h"

#include "core/base/json.h"
#include "core/estimate/long_job.h"
#include "core/plan/plan.h"

enum { DAY = 24 * 60 * 60 };

static json_t *find_record(void *context, const char *kind, const char *name, qd_error *err) {
    (void)context, (void)err;
    return json_pack("{ss ss si}", "kind", kind, "sha256", name, "rows", 10000);
}

/* LLaDA-8B's. */
static json_t *read_config(void *context, const char *kind, const char *name, const char *path,
                           qd_error *err) {
    (void)context, (void)kind, (void)name, (void)path;
    json_t *config = qd_json_load("models/tiny-llada/config.json", 0, err);
    json_object_update_new(
        config, json_pack("{si si si si si si si si}", "n_layers", 32, "d_model", 4096, "n_heads",
                          32, "n_kv_heads", 32, "mlp_hidden_size", 12288, "vocab_size", 126464,
                          "embedding_size", 126464, "max_sequence_length", 4096));
    return config;
}

/* `wanted` is a part of the warning, or NULL if there is to be none. */
static void check(const char *options, const char *stage, int seconds, const char *wanted) {
    qd_catalog catalog = {.find = find_record, .read = read_config};
    json_auto_t *request = json_loads(options, 0, NULL);
    json_object_set_new(request, "checkpoint", json_string("llada"));
    qd_error err = {0};
    json_auto_t *plan = qd_job_plan(request, &catalog, &err);
    assert_ok(plan, &err);
    json_object_set_new(plan, "estimate",
                        json_pack("{si s{si si}}", "seconds", seconds, "stage_seconds", "export",
                                  seconds / 4, stage, seconds - seconds / 4));
    json_t *warnings = json_object_get(plan, "warnings");
    json_array_clear(warnings);
    qd_warn_of_long_job(plan, request, &catalog);
    assert_int_equal(json_array_size(warnings), wanted != NULL);
    const char *warning = json_string_value(json_array_get(warnings, 0));
    if (wanted && !strstr(warning, wanted))
        fail_msg("%s", warning);
}

static void only_over_a_day_is_long(void **state) {
    (void)state;
    check("{}", "evaluate", DAY, NULL);
    check("{}", "evaluate", 2 * DAY, "about 2.0 days, 75% of it in the stage evaluate");
}

static void default_sizes_are_shortened_by_effort(void **state) {
    (void)state;
    check("{}", "evaluate", 2 * DAY, "Set effort to quick");
    check(QD_JSON({"effort" : "quick"}), "evaluate", 2 * DAY, "Lower evaluation.samples");
}

static void a_size_that_was_given_is_named(void **state) {
    (void)state;
    static const char large[] = QD_JSON({
        "evaluation" : {"samples" : 16, "steps" : 256},
        "calibration" : {"samples" : 16000},
        "probe" : {"samples" : 9000}
    });
    check(large, "evaluate", 2 * DAY, "Lower evaluation.steps, which is 256,");
    check(large, "calibrate", 2 * DAY, "Lower calibration.samples, which is 16000,");
    check(large, "probe", 2 * DAY, "Lower probe.samples, which is 9000,");
    check(QD_JSON({"method" : "rtn"}), "calibrate", 2 * DAY, "a quicker device");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(only_over_a_day_is_long),
                                       cmocka_unit_test(default_sizes_are_shortened_by_effort),
                                       cmocka_unit_test(a_size_that_was_given_is_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

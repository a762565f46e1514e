#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/device/device_list.h"
#include "kernels/count/count.h"
#include "server/placement.h"
#include "tests/unit/support.h"

enum { DEVICES = 4 };
static const char three_idle[] = QD_JSON([
    {"id" : "cuda:0", "memory_bytes" : 80, "free_bytes" : 10},
    {"id" : "cuda:1", "memory_bytes" : 80, "free_bytes" : 60},
    {"id" : "cuda:3", "memory_bytes" : 80, "free_bytes" : 30}
]);

/* `jobs` is [[devices, bytes, workspace if any]], which are called a, b and so on. The devices that
 * are not idle have 80 bytes. `wanted` is "JOB DEVICES". */
static void check(const char *jobs, const char *idle_text, size_t devices, const char *wanted) {
    json_auto_t *pairs = json_loads(jobs, 0, NULL);
    json_auto_t *idle = json_loads(idle_text, 0, NULL);
    json_auto_t *queue = json_array();
    json_auto_t *all = json_deep_copy(idle);
    while (json_array_size(all) < devices)
        json_array_append_new(all, json_pack("{si}", "memory_bytes", 80));
    size_t i;
    json_t *pair;
    json_array_foreach (pairs, i, pair)
        json_array_append_new(
            queue, json_pack("{so sO sO sO*}", "id", json_sprintf("%c", (int)('a' + i)), "devices",
                             json_array_get(pair, 0), "least_bytes", json_array_get(pair, 1),
                             "workspace_bytes", json_array_get(pair, 2)));
    json_auto_t *placing = qd_place(queue, idle, all);
    QD_AUTOFREE char *list = qd_device_list_join(json_object_get(placing, "devices"));
    QD_AUTOFREE char *got =
        placing ? qd_format("%s %s", qd_json_string(placing, "id"), list) : NULL;
    assert_string_equal(got ? got : "none", wanted);
}

static void a_job_gets_the_freest_devices(void **state) {
    (void)state;
    check("[[1, 5], [1, 5]]", three_idle, DEVICES, "a cuda:1");
    check("[[2, 5]]", three_idle, DEVICES, "a cuda:1,3");
    check("[[3, 20]]", three_idle, DEVICES, "a cuda:1,3");
    check("[[9, 5]]", three_idle, 3, "a cuda:1,3,0");
}

static void waiting_for_devices_holds_up_the_queue(void **state) {
    (void)state;
    check("[[4, 5], [1, 5]]", three_idle, DEVICES, "none");
    check("[[1, 5]]", "[]", DEVICES, "none");
}

static void waiting_for_memory_does_not(void **state) {
    (void)state;
    check("[[1, 70], [1, 5]]", three_idle, DEVICES, "b cuda:1");
    check("[[1, 70]]", three_idle, DEVICES, "none");
    check("[[1, 79]]", QD_JSON([ {"id" : "cuda:0", "memory_bytes" : 80, "free_bytes" : 78} ]), 1,
          "a cuda:0");
}

static void a_device_that_does_not_open_gets_no_job(void **state) {
    (void)state;
    static const char one_full[] = QD_JSON([
        {"id" : "cuda:0", "memory_bytes" : 80, "reason" : "full"},
        {"id" : "cuda:1", "memory_bytes" : 80, "free_bytes" : 10}
    ]);
    check("[[1, 5]]", one_full, 2, "a cuda:1");
    check("[[1, 20]]", one_full, 2, "none");
    check("[[2, 0]]", one_full, 2, "a cuda:1"); /* a job with no estimate */
}

static void the_workspace_needs_room_too(void **state) {
    (void)state;
    check("[[1, 40, 20]]", three_idle, DEVICES, "a cuda:1");
    check("[[1, 40, 21]]", three_idle, DEVICES, "none");
}

static void a_job_waits_for_a_device_that_is_large_enough(void **state) {
    (void)state;
    static const char small[] =
        QD_JSON([ {"id" : "cuda:1", "memory_bytes" : 24, "free_bytes" : 24} ]);
    check("[[1, 40], [1, 20]]", small, 2, "b cuda:1");
}

/* GPTQ keeps an fp32 copy of the gate and up: 403 MB at LLaDA-8B's widths. */
static void the_workspace_follows_the_largest_linear(void **state) {
    (void)state;
    qd_count count;
    qd_count_start(&count, (qd_price[QD_TASKS]){0}, &(qd_ops){.work_type = QD_BF16});
    int64_t plain = qd_count_workspace(&count), copy = 4LL * 2 * 12288 * 4096;
    for (int64_t rows = 2LL * 12288; rows >= 12288; rows /= 2)
        count.ops.round_columns((qd_quantized){0}, qd_mat_of(NULL, QD_F32, rows, 4096),
                                (qd_grid){0}, (qd_factored){0});
    assert_in_range(qd_count_workspace(&count) - plain, copy, copy + copy / 10);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_job_gets_the_freest_devices),
        cmocka_unit_test(waiting_for_devices_holds_up_the_queue),
        cmocka_unit_test(waiting_for_memory_does_not),
        cmocka_unit_test(a_device_that_does_not_open_gets_no_job),
        cmocka_unit_test(the_workspace_needs_room_too),
        cmocka_unit_test(a_job_waits_for_a_device_that_is_large_enough),
        cmocka_unit_test(the_workspace_follows_the_largest_linear)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* What is left for sbatch's command line. tests/cluster asks a real Slurm what it made of that. */
#include <string.h>

#include "server/executors/slurm_flags.h"
#include "tests/unit/support.h"

#define MEMORY "--mem=100M, "
#define TIME "--time=120, --time-min=60, "
#define USUAL MEMORY TIME "--requeue, "

static void expect_flags(const char *directives, int64_t gpus, const char *expected) {
    QD_AUTOFREE char *script = qd_format("#!/bin/sh\n%s\nexec \"$@\"\n", directives);
    json_auto_t *flags =
        qd_slurm_flags(script, &(qd_work){.gpus = gpus, .host_bytes = 100 << 20, .seconds = 7200});
    QD_AUTOFREE char *list = NULL;
    for (size_t i = 0; i < json_array_size(flags); i++)
        qd_list_add(&list, json_string_value(json_array_get(flags, i)));
    assert_string_equal(list ? list : "", expected);
}

static void a_family_that_the_site_sets_is_left_out(void **state) {
    (void)state;
    expect_flags("#SBATCH --mem-per-cpu 4G", 0, TIME "--requeue");
    expect_flags("\n# A note\n#SBATCH -p gpu\t--mem=200G -t600", 0, "--requeue");
    expect_flags("#SBATCH --time-min 5 --no-requeue --mem-per-gpu='40G'", 0, "");
    setenv("SBATCH_TIMELIMIT", "5", 1);
    expect_flags("", 0, MEMORY "--requeue");
    unsetenv("SBATCH_TIMELIMIT");
}

static void what_sbatch_does_not_read_counts_for_nothing(void **state) {
    (void)state;
    const char *cases[] = {"##SBATCH --mem 1G", " #SBATCH --mem 1G", "#SBATCH -p gpu # --mem 1G",
                           "#SBATCH --comment \"no --mem 1G\" --mem-bind local --gres-flags x",
                           "module load cuda\n#SBATCH --mem 1G"};
    for (size_t i = 0; i < QD_COUNT(cases); i++)
        expect_flags(cases[i], 1, USUAL "--gres=gpu:1");
}

static void the_sites_type_of_gpu_is_kept_and_its_count_raised(void **state) {
    (void)state;
    const char *cases[][2] = {{"#SBATCH --gres gpu:a100:1", USUAL "--gres=gpu:a100:2"},
                              {"#SBATCH --gres gpu:a100", USUAL "--gres=gpu:a100:2"},
                              {"#SBATCH --gres=gpu:4", USUAL "--gres=gpu:4"},
                              {"#SBATCH --gres=gpu:1\n#SBATCH --gres=gpu", USUAL "--gres=gpu:2"},
                              {"#SBATCH --gres=gpumem:9,gpu:1g.5gb:1,tmp:1G",
                               USUAL "--gres=gpumem:9,gpu:1g.5gb:2,tmp:1G"},
                              {"#SBATCH --gres=tmp:1G", USUAL "--gres=gpu:2,tmp:1G"},
                              {"#SBATCH --gres=none", USUAL "--gres=gpu:2"},
                              {"#SBATCH --gres=shard:1", MEMORY TIME "--requeue"},
                              {"#SBATCH -G h100:1 --gres=tmp:1G", USUAL "--gpus=h100:2"},
                              {"#SBATCH --gpus-per-node=1", USUAL "--gpus-per-node=2"}};
    for (size_t i = 0; i < QD_COUNT(cases); i++)
        expect_flags(cases[i][0], 2, cases[i][1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_family_that_the_site_sets_is_left_out),
        cmocka_unit_test(what_sbatch_does_not_read_counts_for_nothing),
        cmocka_unit_test(the_sites_type_of_gpu_is_kept_and_its_count_raised),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

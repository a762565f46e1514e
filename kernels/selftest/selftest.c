/* Runs each check in each layout: once on the reference and twice on the tested back end. */
#include "kernels/selftest/selftest.h"

#include "kernels/selftest/trial.h"

static const qd_check *const tables[] = {qd_memory_checks, qd_network_checks,  qd_quantize_checks,
                                         qd_gptq_checks,   qd_training_checks, qd_sampling_checks,
                                         qd_scan_checks,   qd_large_checks};
static const char *const layout_names[QD_LAYOUTS] = {"dense", "aligned views", "odd views"};

typedef struct {
    char text[256];
} complaint;

static double root_mean_square(const qd_kept *kept) {
    double sum = 0;
    for (int64_t i = 0; i < kept->count; i++)
        sum += isfinite(kept->values[i]) ? kept->values[i] * kept->values[i] : 0;
    return sqrt(sum / (double)QD_MAX(kept->count, 1));
}

static bool agree(const qd_kept *got, const qd_kept *expected, complaint *why) {
    double typical = root_mean_square(expected);
    double flips_left = ceil(expected->tolerance.flips * (double)expected->count);
    for (int64_t i = 0; i < expected->count; i++) {
        double a = got->values[i], b = expected->values[i];
        bool finite = isfinite(a) && isfinite(b);
        if (a == b || (finite && fabs(a - b) <= expected->tolerance.error * (fabs(b) + typical)))
            continue;
        if (!finite || --flips_left < 0) {
            snprintf(why->text, sizeof why->text, "%s[%lld] is %.9g, not %.9g", got->name,
                     (long long)i, a, b);
            return false;
        }
    }
    return true;
}

static bool identical(const qd_kept *first, const qd_kept *second, complaint *why) {
    if (memcmp(first->values, second->values, (size_t)first->count * sizeof(double)) == 0)
        return true;
    snprintf(why->text, sizeof why->text, "%s changed when the call was repeated", first->name);
    return false;
}

static bool passes(const qd_check *check, qd_layout layout, const qd_ops *tested,
                   const qd_ops *reference, complaint *why) {
    enum { EXPECTED, FIRST, SECOND, TRIALS };
    qd_trial trials[TRIALS];
    for (int i = 0; i < TRIALS; i++) {
        trials[i] = (qd_trial){.ops = i == EXPECTED ? reference : tested,
                               .is_reference = i == EXPECTED,
                               .layout = layout};
        check->run(&trials[i], check->settings);
    }
    bool passed = qd_trial_guards_hold(&trials[FIRST]);
    if (!passed)
        snprintf(why->text, sizeof why->text, "it wrote outside a matrix");
    for (int i = 0; passed && i < trials[EXPECTED].kept_count; i++)
        passed = agree(&trials[FIRST].kept[i], &trials[EXPECTED].kept[i], why) &&
                 identical(&trials[FIRST].kept[i], &trials[SECOND].kept[i], why);
    for (int i = 0; i < TRIALS; i++)
        qd_trial_release(&trials[i]);
    return passed;
}

static bool run_check(const qd_check *check, const qd_ops *tested, const qd_ops *reference,
                      FILE *log) {
    qd_layout last = check->form == QD_LARGE ? QD_DENSE : QD_ODD;
    for (qd_layout layout = 0; layout <= last; layout++) {
        complaint why;
        if (!passes(check, layout, tested, reference, &why)) {
            fprintf(log, "FAIL  %s (%s): %s\n", check->name, layout_names[layout], why.text);
            return false;
        }
    }
    fprintf(log, "ok    %s\n", check->name);
    return true;
}

bool qd_selftest_operations(const qd_ops *tested, const qd_ops *reference, bool quick, FILE *log) {
    bool passed = true;
    for (size_t i = 0; i < sizeof tables / sizeof tables[0]; i++)
        for (const qd_check *check = tables[i]; check->name; check++)
            if (!quick || check->form == QD_QUICK) {
                passed &= run_check(check, tested, reference, log);
                fflush(log); /* the next check may hang or crash */
            }
    return passed;
}

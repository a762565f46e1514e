/* Shows that the self-test can fail: each flaw, put into the CPU back end, must be reported. */
#include "kernels/selftest/selftest.h"
#include "tests/kernels/open.h"

#include <stdlib.h>

static const qd_ops *cpu;

static void slightly_wrong(float *last) {
    *last *= 1.02F;
}

static void not_a_number(float *last) {
    *last = NAN;
}

static void past_the_end(float *last) {
    last[1] = 0;
}

static void unrepeatable(float *last) {
    static int calls;
    if (calls++ % 2)
        *last = nextafterf(*last, 0);
}

static const struct {
    void (*spoil)(float *last);
    const char *report;
} flaws[] = {
    {slightly_wrong, "FAIL  compare (dense): distance[4] is 0."},
    {not_a_number, "FAIL  compare (dense): distance[4] is nan"},
    {past_the_end, "FAIL  compare (dense): it wrote outside a matrix"},
    {unrepeatable, "FAIL  compare (dense): distance changed when the call was repeated"},
};

static size_t flaw;

static void flawed_compare(qd_mat out, qd_mat p_logits, qd_mat q_logits) {
    cpu->compare(out, p_logits, q_logits);
    if (out.rows)
        flaws[flaw].spoil(qd_mat_at(out, out.rows - 1, out.cols - 1));
}

int main(void) {
    cpu = open_backend("cpu");
    qd_ops flawed = *cpu;
    flawed.compare = flawed_compare;
    int missed = 0;
    for (flaw = 0; flaw < sizeof flaws / sizeof flaws[0]; flaw++) {
        char *text;
        size_t size;
        FILE *log = open_memstream(&text, &size);
        bool passed = qd_selftest_operations(&flawed, cpu, true, log);
        fclose(log);
        bool caught = !passed && strstr(text, flaws[flaw].report);
        printf("%s: %s\n", caught ? "reported" : "not reported", flaws[flaw].report);
        missed += !caught;
        free(text);
    }
    return missed;
}

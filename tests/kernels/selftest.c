/* Checks one back end against the portable one, with none of the rest of quantd. */
#include "kernels/selftest/selftest.h"
#include "tests/kernels/open.h"

int main(int argc, char **argv) {
    bool quick = argc == 3 && strcmp(argv[2], "--quick") == 0;
    if (argc != 2 && !quick) {
        fprintf(stderr, "usage: %s cpu|cuda [--quick]\n", argv[0]);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    const qd_ops *tested = open_backend(argv[1]);
    const qd_ops *reference = open_backend("cpu-portable");
    bool passed = qd_selftest_operations(tested, reference, quick, stdout);
    puts(passed ? "all checks passed" : "some checks failed");
    return !passed;
}

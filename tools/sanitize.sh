#!/usr/bin/env bash
# sanitize.sh address|thread [PYTEST ARGUMENT...]: runs the tests on a build with that sanitizer,
# and fails if any process made a report. `address` includes undefined behaviour and leaks.
set -uo pipefail
export QUANTD_BUILD=build-$1
source tools/setup.sh

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# The fault injector is preloaded before the runtime, and some tests ask for too much memory. Up to
# GCC 13, the leak checker crashes on a loaded module's thread-local storage if it tracks that.
common=log_path=$scratch/report:allocator_may_return_null=1:intercept_tls_get_addr=0
export ASAN_OPTIONS=$common:verify_asan_link_order=0 TSAN_OPTIONS=$common
export UBSAN_OPTIONS=print_stacktrace=1:halt_on_error=1

if [[ $1 == thread ]]; then
    sanitizers=thread
    export OMP_NUM_THREADS=1 OMP_THREAD_LIMIT=1 # the sanitizer cannot see OpenMP's barriers
else
    sanitizers=address,undefined
fi
# The checks for null pointers give GCC paths on which it warns of printing one.
build all -Dc_args=-Wno-format-overflow -Db_sanitize=$sanitizers -Dcuda=disabled -Doptimization=2 && need_python light || exit

shift
status=0
(($#)) || meson test -C "$BUILD" --print-errorlogs --timeout-multiplier 10 || status=1
(($#)) || set -- --numprocesses 3 --dist loadfile tests/e2e tests/stress
.tools/light/bin/pytest --basetemp "$scratch/tests" "$@" || status=1
# Beside the address sanitizer, GCC's other one ignores log_path and writes to standard error.
grep --recursive --include '*.log' --after-context 8 'runtime error:' "$scratch/tests" && status=1
# The leak checker cannot read a process that a test kills at that moment, and says so.
grep --no-messages --invert-match 'Unable to get registers' "$scratch"/report.* && status=1
exit $status

#!/usr/bin/env bash
# sanitize.sh address|thread [PYTEST ARGUMENT...]: runs the tests on a build with that sanitizer,
# and fails if any process made a report. `address` includes undefined behaviour and leaks.
set -uo pipefail
export QUANTD_BUILD=build-$1
source tools/setup.sh

reports=$(mktemp -d)
trap 'rm -rf "$reports"' EXIT
# The fault injector is preloaded before the runtime, and some tests ask for too much memory. Up to
# GCC 13, the leak checker crashes on a loaded module's thread-local storage if it tracks that.
common=log_path=$reports/report:allocator_may_return_null=1:intercept_tls_get_addr=0
export ASAN_OPTIONS=$common:verify_asan_link_order=0 TSAN_OPTIONS=$common
export UBSAN_OPTIONS=log_path=$reports/report:print_stacktrace=1:halt_on_error=1

if [[ $1 == thread ]]; then
    sanitizers=thread
    export OMP_NUM_THREADS=1 # the sanitizer cannot see OpenMP's barriers
else
    sanitizers=address,undefined
fi
build all -Db_sanitize=$sanitizers -Dcuda=disabled -Doptimization=2 && need_python light || exit

shift
status=0
(($#)) || meson test -C "$BUILD" --print-errorlogs --timeout-multiplier 10 || status=1
(($#)) || set -- --numprocesses 3 --dist loadfile tests/e2e tests/stress
.tools/light/bin/pytest "$@" || status=1
if compgen -G "$reports/*" >/dev/null; then
    tail -n +1 "$reports"/*
    exit 1
fi
exit $status

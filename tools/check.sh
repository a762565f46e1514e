#!/usr/bin/env bash
# check.sh SUITE...: runs each suite that is named, even after a failure, and ends with one line of
# totals.
set -uo pipefail
source tools/setup.sh

reports=$(mktemp -d)
trap 'rm -rf "$reports"' EXIT
steps=()
yaml_style='{extends: relaxed, rules: {line-length: {max: 110}}}'
loader=core/export/loader/quantd_loader.py # its types come from the peers' packages

# step NAME COMMAND...: the command may list its cases in $reports/NAME.xml, as JUnit.
step() {
    echo "== $1, at $SECONDS s"
    "${@:2}"
    steps+=("$1=$?")
}

# prepare COMMAND...: a failure here ends the run.
prepare() {
    "$@" && return
    echo "Failed: $*"
    echo "0 passed, 1 failed"
    exit 1
}

# clang_tidy EXTENSIONS OPTION...: drops the count of the findings hidden in system headers.
clang_tidy() {
    sources "$1" | xargs -I {} -P "$(nproc)" clang-tidy-14 --quiet {} "${@:2}" 2>&1 |
        sed '/^[0-9]* warnings\? generated\.$/d'
}

# What the benchmark imports from tests/ has no annotations, and PyTorch may not be installed.
mypy_bench() {
    MYPYPATH=tests:tests/bench .tools/light/bin/mypy --strict --no-error-summary \
        --follow-imports=silent --ignore-missing-imports --allow-untyped-calls \
        --allow-untyped-decorators --package speed
}

unit_tests() {
    local log=$BUILD/meson-logs/testlog.junit.xml status=0
    rm -f "$log"
    meson test -C "$BUILD" --print-errorlogs || status=$?
    cp "$log" "$reports/unit.xml" && return "$status"
}

# run_pytest VENV SUITE [OPTION...]
run_pytest() {
    step "$2" ".tools/$1/bin/pytest" "tests/$2" --junitxml "$reports/$2.xml" "${@:3}"
}

prepare build all
prepare need_python light
for suite in "$@"; do
    case $suite in
    lint)
        prepare need_linters
        prepare need_packages jq mandoc
        prepare need_python docker
        prepare need_conda compose docker-compose=5.5.1
        mapfile -t c_files < <(sources c h cpp cu cuh)
        mapfile -t scripts < <(sources sh)
        mapfile -t typed < <(sources py | grep -v -e ^tests/ -e "^$loader")
        step clang-format clang-format-14 --dry-run --Werror "${c_files[@]}"
        # A source of the CPU back end is built once for each path. Its first and last cover all.
        jq 'group_by(.file) | map(first, last) | unique' "$BUILD/compile_commands.json" \
            >"$reports/compile_commands.json"
        step clang-tidy clang_tidy c -p "$reports" --extra-arg=-Wno-unused-command-line-argument
        step clang-tidy-cuda clang_tidy 'cu|cpp' -- -x c++ -std=c++20 -I. -Itests/kernels/emulation
        step ruff .tools/light/bin/ruff check --quiet
        step ruff-format .tools/light/bin/ruff format --quiet --diff
        step mypy .tools/light/bin/mypy --strict --no-error-summary "${typed[@]}"
        step mypy-bench mypy_bench
        step biome env -C api/web "$TOOLS/biome/bin/biome" check --error-on-warnings
        step tsc tsc --project api/web
        step compose .tools/compose/bin/docker-compose --file docker/compose.yaml --profile '*' \
            config --quiet
        step hadolint .tools/docker/bin/hadolint docker/Dockerfile
        step yamllint .tools/docker/bin/yamllint --strict --config-data "$yaml_style" docker
        step manual mandoc -T lint -W warning "$BUILD/quantd.1"
        step shellcheck shellcheck --external-sources dev .ci/run "${scripts[@]}"
        ;;
    unit) step unit unit_tests ;;
    e2e)
        prepare need_packages curl jq openssl
        # Three files at once keep two cores busier than a job's threads do. The other suites, and
        # the tests that are about threads, use several.
        OMP_NUM_THREADS=1 run_pytest light e2e --numprocesses 3 --dist loadfile \
            --no-loadscope-reorder
        ;;
    stress) run_pytest light stress ;;
    fuzz) step fuzz env JUNIT="$reports/fuzz.xml" tools/fuzz.sh ;;
    clients)
        prepare need_python clients
        prepare need_packages curl jq openssl chromium fonts-dejavu-core
        prepare need_unpacked prometheus '?source-package(^prometheus$)' # promtool
        prepare need_conda minio minio-server=2025.01.20
        run_pytest clients clients
        ;;
    cluster)
        prepare need_packages openssl slurmctld slurmd slurm-client munge
        prepare need_conda kubernetes kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16
        run_pytest light cluster
        ;;
    package)
        step build-package tools/package.sh "$reports/package"
        QUANTD_PACKAGES=$reports/package run_pytest light package
        ;;
    peers)
        prepare need_python peers
        step mypy-loader .tools/peers/bin/mypy --strict --no-error-summary "$loader"
        prepare need_llama_cpp
        prepare need_conda ollama 'ollama=0.24.0=cpu_*'
        prepare need_conda duckdb libduckdb=1.5.1
        # PyTorch's threads would spin while the other file has their cores.
        OMP_WAIT_POLICY=passive run_pytest peers peers --numprocesses 2 --dist loadfile
        ;;
    esac
done
.tools/light/bin/python tools/tally.py "$reports" "${steps[@]}"

#!/usr/bin/env bash
# fuzz.sh [SECONDS] [TARGET...]: runs the targets of tests/fuzz, all at once, for that long. Without
# SECONDS each makes a fixed number of runs from a fixed seed. $JUNIT names a report to write.
set -euo pipefail
source tools/setup.sh

seconds=
if [[ ${1-} =~ ^[0-9]+$ ]]; then
    seconds=$1
    shift
fi
(($#)) || set -- corpus range safetensors template tokenizer tus
out=$BUILD/fuzz

need_packages clang-14 libclang-rt-14-dev llvm-14 make pkg-config python3 libarchive-dev libcsv-dev \
    libjansson-dev libmicrohttpd-dev libpcre2-dev libssl-dev libutf8proc-dev
mkdir -p "$out"
make --silent --jobs "$(nproc)" --file tests/fuzz/Makefile OUT="$out" "${@/#/$out/}"

# A timed run goes on from the inputs that the last one kept. A short one takes no hints from
# comparisons, since those hold addresses, which differ from run to run.
fuzz() {
    local folder=$out/timed/$1 options=(-max_total_time="$seconds") TIMEFORMAT='processor %U %S'
    if [[ ! $seconds ]]; then
        folder=$out/short/$1 options=(-seed=1 -runs=3000 -reload=0 -use_cmp=0)
        rm -rf "$folder"
    fi
    python3 tests/fuzz/seeds.py "$folder" "$1"
    time "$out/$1" "${options[@]}" -max_len=4096 -len_control=100 -timeout=60 \
        -print_final_stats=1 -dict="$folder/dictionary" -artifact_prefix="$folder/" "$folder/inputs"
}

declare -A processes
for target in "$@"; do
    fuzz "$target" &>"$out/$target.log" &
    processes[$target]=$!
done

status=0 cases=
for target in "$@"; do
    if wait "${processes[$target]}"; then
        awk -v name="$target" '$3 == "cov:" { edges = $4 } /^stat::number_of_exec/ { runs = $2 }
            /^processor/ { printf "%s: %d runs in %.0f s of processor time, %d edges\n",
                name, runs, $2 + $3, edges }' "$out/$target.log"
        cases+="<testcase name='$target'/>"
    else
        grep -av -e '^#[0-9]' -e NEW_FUNC "$out/$target.log" | tail -n 80
        echo "$target failed. To repeat it, give $out/$target the file that is named above."
        cases+="<testcase name='$target'><failure/></testcase>" status=1
    fi
done
[[ ! ${JUNIT-} ]] || echo "<testsuite name='fuzz'>$cases</testsuite>" >"$JUNIT"
exit "$status"

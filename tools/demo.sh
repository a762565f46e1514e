#!/usr/bin/env bash
# quantd's main job from end to end, as a user would do it with curl: upload, quantize, read the
# diagnostics, download and generate. Everything it stores is removed at the end.
set -euo pipefail
shopt -s inherit_errexit
source tools/setup.sh
need_packages curl jq

scratch=$(mktemp -d)
QUANTD_TOKEN=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')
export QUANTD_TOKEN
exec {announcement}< <(exec "$BUILD/quantd" serve --data "$scratch/data" --host 127.0.0.1 --port 0 \
    2>"$scratch/log")
daemon=$!
trap 'kill "$daemon" && wait "$daemon"; rm -rf "$scratch"' EXIT
read -r -u "$announcement" _ _ url || { cat "$scratch/log" >&2 && exit 1; }
echo "Authorization: Bearer $QUANTD_TOKEN" >"$scratch/header"

# api PATH [CURL OPTION...]: prints the reply, or the problem and fails.
api() {
    curl --silent --show-error --fail-with-body --noproxy '*' --header "@$scratch/header" \
        --output "$scratch/reply" "$url/v1/$1" "${@:2}" || { jq -r .detail "$scratch/reply" >&2 && return 1; }
    cat "$scratch/reply"
}

heading() {
    printf '\n== %s\n' "$1"
}

# follow ID: shows a job's progress until it ends. A terminal gets one line that is redrawn, and a
# log gets a line for each stage and every ten seconds.
follow() {
    local job state stage line shown=
    while job=$(api "jobs/$1?wait=1") && state=$(jq -r .state <<<"$job") &&
        [[ $state == queued || $state == running ]]; do
        stage=$(jq -r '.progress.stage // .state' <<<"$job")
        line=$(jq -r '.progress | ((.done // 0) / ([.total, 1] | max)) as $part
            | "[\([range(30) | if . + 1 <= $part * 30 then "#" else "." end] | add)] \($part * 100 | floor)%"
            + if .seconds_left then ", \(.seconds_left | ceil) s left" else "" end' <<<"$job")
        if [[ -t 2 ]]; then
            printf '\r\e[K%-12s %s' "$stage" "$line" >&2
        elif [[ $shown != "$stage $((SECONDS / 10))" ]]; then
            printf '%-12s %s\n' "$stage" "$line" >&2
            shown="$stage $((SECONDS / 10))"
        fi
    done
    [[ -t 2 ]] && printf '\r\e[K' >&2
    jq -r '.warnings[]? | "warning: \(.)"' <<<"$job" >&2
    [[ $state == succeeded ]] && return
    jq -r '"The job \(.state): \(.error.detail)"' <<<"$job" >&2
    return 1
}

# run REQUEST: posts a job, waits for it and prints its id.
run() {
    local id
    id=$(api jobs --data "$1" | jq -r .id)
    follow "$id"
    echo "$id"
}

heading "Upload tiny-llada and two corpora to $url"
tar -C tests/data/models/tiny-llada -c . | api checkpoints/tiny-llada --upload-file - |
    jq -r '"\(.name): \(.family), \(.parameters) parameters"'
for corpus in mixed-calibration math-test; do
    api "corpora/$corpus" --upload-file "tests/data/corpora/$corpus.jsonl" |
        jq -r '"\(.name): \(.rows) rows of \(.format)"'
done

for method in rtn fair-calib; do
    heading "Quantize to W4A4 with $method"
    started=$SECONDS
    id=$(run "$(jq -n --arg method "$method" '{
        checkpoint: "tiny-llada", corpus: "mixed-calibration", name: $method,
        scheme: "w4a4", method: $method,
        calibration: {samples: 128, length: 104},
        probe: {samples: 128, window: 64, steps: 16, prompt_length: 40},
        evaluation: {corpus: "math-test", samples: 48, window: 64, steps: 64, prompt_length: 40}}')")
    seconds=$((SECONDS - started))
    echo "Done in $seconds s."
    api "jobs/$id/diagnostics" | jq --arg method "$method" --argjson seconds "$seconds" \
        '{$method, $seconds} + .' >>"$scratch/diagnostics"
done

heading "Flips, and the share of positions whose stability lag is at least k"
api "jobs/$id/diagnostics/flips" | jq -c 'del(.per_sequence)'
printf '%4s %9s %11s\n' k teacher quantized
api "jobs/$id/diagnostics/stability-lag" |
    jq -r '[.lag, .teacher, .quantized] | transpose[:6][] | @tsv' |
    LC_ALL=C xargs printf '%4d %9.4f %11.4f\n'

heading "Download the artifact"
mkdir "$scratch/artifact"
api artifacts/fair-calib/archive | tar -x -C "$scratch/artifact"
api artifacts/fair-calib | jq -r '.files[] | "\(.sha256)  \(.path)"' |
    (cd "$scratch/artifact" && sha256sum --check)

heading "Generate with it"
prompt=$(jq -n 'input.prompt' tests/data/corpora/math-test.jsonl)
id=$(run "{\"type\": \"generate\", \"model\": \"fair-calib\", \"prompts\": [$prompt],
    \"window\": 64, \"steps\": 64}")
api "jobs/$id" | jq -r --argjson prompt "$prompt" '$prompt + .result.outputs[0].text'

heading "W4A4 on 48 word problems, with a model of 1.5M parameters"
printf '%-11s %9s %11s %9s %8s\n' method flips "commit KL" accuracy seconds
printf '%-11s %9s %11s %8s%%\n' teacher - - \
    "$(jq -n 'input.accuracy.teacher * 100 | round' "$scratch/diagnostics")"
jq -r '[.method, .flips.mean, .flips.commit_kl, (.accuracy.quantized * 100 | round), .seconds] | @tsv' \
    "$scratch/diagnostics" | LC_ALL=C xargs printf '%-11s %9.2f %11.4f %8d%% %8d\n'

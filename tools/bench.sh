#!/usr/bin/env bash
# Runs the benchmark. With `--bundle FILE` it times that tarball with the host's own Python, and
# builds and installs nothing.
set -euo pipefail
source tools/setup.sh

bundle='' peers=yes previous=''
for word in "$@"; do
    [[ $previous != --bundle ]] || bundle=$word
    case $word in
    --bundle=*) bundle=${word#*=} ;;
    --alone | -h | --help) peers='' ;;
    esac
    previous=$word
done

if [[ $bundle ]]; then
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    tar -C "$scratch" -xf "$bundle"
    export QUANTD_BUILD=$scratch/quantd
    python=python3
else
    build all >&2
    need_python peers >&2
    [[ -z $peers ]] || need_python gptqmodel >&2
    python=.tools/peers/bin/python
fi
PYTHONPATH=tests:tests/bench "$python" -m speed "$@"

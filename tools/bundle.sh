#!/usr/bin/env bash
# Packs the built program, its back-end modules and their libraries into a tarball that runs from
# any folder. The host supplies glibc and CUDA.
set -euo pipefail
source tools/setup.sh
need_packages binutils patchelf xz-utils

LIMIT=35000000
FROM_HOST='^(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|resolv)|lib(cuda|cublas|cusolver|cusparse|nv).*)\.so'

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
bundle=$scratch/quantd
mkdir -p "$bundle"/{lib,licenses} dist
cp "$BUILD"/quantd "$BUILD"/quantd-*.so "$bundle"
strip "$bundle"/quantd*

ldd "$bundle"/quantd* | awk '$2 == "=>" {print $1, $3}' | sort -u | while read -r name path; do
    [[ $name =~ $FROM_HOST ]] && continue
    cp --dereference "$path" "$bundle/lib/$name"
    package=$(dpkg-query --search "*/$(basename "$(realpath "$path")")" | sed -n '1s/:.*//p')
    cp --dereference "/usr/share/doc/$package/copyright" "$bundle/licenses/$package"
done
cp --dereference /usr/share/doc/libjs-chart.js/copyright "$bundle/licenses/libjs-chart.js"
patchelf --set-rpath "\$ORIGIN" "$bundle"/lib/*
patchelf --set-rpath "\$ORIGIN/lib:/usr/local/cuda/lib64" "$bundle"/quantd*

tarball=dist/quantd-linux-$(uname -m).tar.xz
XZ_OPT=--threads=0 tar -C "$scratch" --owner 0 --group 0 -cJf "$tarball" quantd

# Unpacked elsewhere, it must run, and take nothing else from this machine.
mkdir "$scratch/elsewhere"
tar -C "$scratch/elsewhere" -xf "$tarball"
if ldd "$scratch"/elsewhere/quantd/quantd* |
    awk '$2 == "=>" && $3 !~ /elsewhere/ {print $1}' | grep -Ev "$FROM_HOST"; then
    echo "The bundle lacks the libraries above." >&2
    exit 1
fi
(cd / && "$scratch/elsewhere/quantd/quantd" selftest --device cpu >/dev/null)

size=$(stat -c %s "$tarball")
echo "$tarball: $((size / 1000000)) MB; needs $(getconf GNU_LIBC_VERSION) or newer"
if ((size >= LIMIT)); then
    echo "That is over the limit of $((LIMIT / 1000000)) MB." >&2
    exit 1
fi

#!/usr/bin/env bash
# package.sh FOLDER: builds a Debian package into that folder, from a copy of the sources, and lints it.
set -euo pipefail
source tools/setup.sh
need_build_packages
need_packages build-essential debhelper lintian

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
copy=$scratch/quantd
mkdir -p "$copy" "$1"
tar -c --exclude ./.git --exclude ./.tools --exclude './build*' --exclude ./dist \
    --exclude ./quantd-data . | tar -x -C "$copy"
cp -r packaging/debian "$copy"
cat /usr/share/doc/libjs-chart.js/copyright >>"$copy/debian/copyright"

version=$(sed -n "1s/.* version: '\([^']*\)'.*/\1/p" meson.build)
cat >"$copy/debian/changelog" <<END
quantd ($version) unstable; urgency=medium

  * See CHANGELOG.md.

 -- $(sed -n 's/^Maintainer: //p' packaging/debian/control)  $(date --rfc-email)
END

(cd "$copy" && DEB_BUILD_OPTIONS=noautodbgsym dpkg-buildpackage --build=binary --no-sign)
lintian --allow-root --fail-on error "$scratch"/quantd_*.deb
cp --verbose "$scratch"/quantd_*.deb "$1"

#!/bin/sh
# embed.sh FILE...: prints the rows of a C table, each {"name", bytes, size}.
set -eu
for file; do
    printf '{"%s", (const unsigned char[]){\n' "${file##*/}"
    od -An -v -tx1 "$file" | sed 's/[0-9a-f][0-9a-f]/0x&,/g'
    printf '}, %d},\n' "$(wc -c <"$file")"
done

#!/bin/sh
# manual.sh PROGRAM: prints the man page. Its commands and options are those of PROGRAM --help.
set -eu
help=$("$1" --help)
cat <<END
.TH QUANTD 1 "$(date --utc --date "@${SOURCE_DATE_EPOCH:-$(date +%s)}" +%F)" "$("$1" --version)"
.SH NAME
quantd \\- quantize language models, over HTTP
.SH SYNOPSIS
.B quantd
.I COMMAND
.RI [ OPTION ...]
.SH DESCRIPTION
quantd takes a Hugging Face checkpoint and some text, calibrates on a GPU or the CPU, and serves
a quantized model with diagnostics. A flag wins over its environment variable.
END
printf '%s\n' "$help" | sed -e '1,/^Commands:/c .SH COMMANDS' -e '/^$/d' -e 's/-/\\-/g' \
    -e 's/^Options:/.SH OPTIONS/' -e 's/^      //' -e 's/^  \([^ ]*\)\(.*[^ ]\)\? *$/.TP\n\\fB\1\\fR\2/'
cat <<'END'
.SH EXIT STATUS
0 for success, 1 for failure, 2 for a wrong command line, 3 for a missed quality gate, and 130 if
interrupted.
.SH SEE ALSO
The manual in
.IR /usr/share/doc/quantd ,
and the API reference on the server's web page.
END

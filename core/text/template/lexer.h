/* Cuts a template into lexemes, as Jinja does with trim_blocks and lstrip_blocks. */
#pragma once

#include "core/text/template/value.h"

typedef enum {
    QD_LEXEME_END, /* of the template */
    QD_LEXEME_TEXT,
    QD_LEXEME_NAME,
    QD_LEXEME_LITERAL,
    QD_LEXEME_SYMBOL, /* an operator, a bracket, or one of {{ }} {% %} */
} qd_lexeme_kind;

typedef struct {
    qd_lexeme_kind kind;
    int line;
    qd_view text;   /* as written */
    qd_value value; /* of a literal */
} qd_lexeme;

/* The last one is QD_LEXEME_END. None of them points into `source`. */
const qd_lexeme *qd_template_lex(qd_sandbox *box, qd_view source);

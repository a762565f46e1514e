/* What the parsers of statements and of expressions share. Both follow Jinja's grammar. */
#pragma once

#include "core/text/template/lexer.h"
#include "core/text/template/syntax.h"

typedef struct {
    qd_sandbox *box;
    const qd_lexeme *at;
    bool in_loop; /* `break` has somewhere to go */
    bool in_macro;
    int scopes; /* around this point, apart from the template's own */
} qd_parser;

/* Whether the next lexeme is one of these names or symbols, which single spaces part. */
bool qd_parser_sees(const qd_parser *p, const char *words);
/* Passes it if so. */
bool qd_parser_accept(qd_parser *p, const char *words);
void qd_parser_expect(qd_parser *p, const char *word);
_Noreturn void qd_parser_fail(qd_parser *p, const char *expected);
qd_view qd_parser_name(qd_parser *p);
qd_node *qd_parser_node(qd_parser *p, qd_node_kind kind, qd_node *a);

qd_node *qd_parse_expression(qd_parser *p);
/* An expression with no `if` of its own. */
qd_node *qd_parse_disjunction(qd_parser *p);
qd_node *qd_parse_primary(qd_parser *p);
/* One item, or a tuple of them without brackets. */
qd_node *qd_parse_tuple(qd_parser *p, qd_node *(*item)(qd_parser *));
/* Applies the filters and tests that follow to `node`. */
qd_node *qd_parse_filters(qd_parser *p, qd_node *node);

/* The cursor over lexemes, and statements. */
#include "core/text/template/parser.h"

#include "core/base/memory.h"

bool qd_parser_sees(const qd_parser *p, const char *words) {
    p->box->line = p->at->line;
    return (p->at->kind == QD_LEXEME_NAME || p->at->kind == QD_LEXEME_SYMBOL) &&
           qd_string_among(p->at->text, words) >= 0;
}

bool qd_parser_accept(qd_parser *p, const char *words) {
    bool seen = qd_parser_sees(p, words);
    p->at += seen;
    return seen;
}

void qd_parser_fail(qd_parser *p, const char *expected) {
    qd_sandbox_fail(p->box, "expected %s, and found %.*s", expected, QD_SHOWN(p->at->text));
}

void qd_parser_expect(qd_parser *p, const char *word) {
    if (!qd_parser_accept(p, word))
        qd_parser_fail(p, word);
}

qd_view qd_parser_name(qd_parser *p) {
    if (p->at->kind != QD_LEXEME_NAME)
        qd_parser_fail(p, "a name");
    return p->at++->text;
}

qd_node *qd_parser_node(qd_parser *p, qd_node_kind kind, qd_node *a) {
    qd_node *node = qd_sandbox_alloc(p->box, sizeof *node);
    *node = (qd_node){kind, p->at->line, .a = a};
    return node;
}

static qd_node *parse_statements(qd_parser *p);

/* From the end of the tag that opens a body to the name in the tag that closes it. */
static qd_node *parse_body(qd_parser *p) {
    qd_parser_accept(p, ":");
    qd_parser_expect(p, "%}");
    return parse_statements(p);
}

static qd_node *parse_scope(qd_parser *p, bool in_loop) {
    bool was_in_loop = p->in_loop;
    p->in_loop = in_loop;
    p->scopes++;
    qd_node *body = parse_body(p);
    p->scopes--;
    p->in_loop = was_in_loop;
    return body;
}

static qd_node *parse_if(qd_parser *p) {
    qd_node *first = NULL, **link = &first;
    do {
        *link = qd_parser_node(p, QD_NODE_IF, qd_parse_tuple(p, qd_parse_disjunction));
        (*link)->b = parse_body(p);
        link = &(*link)->c;
    } while (qd_parser_accept(p, "elif"));
    if (qd_parser_accept(p, "else"))
        *link = parse_body(p);
    qd_parser_expect(p, "endif");
    return first;
}

static qd_node *parse_target(qd_parser *p) {
    if (qd_parser_sees(p, "loop") && p->scopes)
        qd_sandbox_refuse(p->box, "assigning to `loop`");
    return qd_parse_primary(p);
}

static qd_node *parse_for(qd_parser *p) {
    qd_node *node = qd_parser_node(p, QD_NODE_FOR, NULL);
    node->target = qd_parse_tuple(p, parse_target);
    qd_parser_expect(p, "in");
    node->a = qd_parse_tuple(p, qd_parse_disjunction);
    if (qd_parser_accept(p, "if"))
        node->condition = qd_parse_expression(p);
    if (qd_parser_sees(p, "recursive"))
        qd_sandbox_refuse(p->box, "a recursive loop");
    node->b = parse_scope(p, true);
    if (qd_parser_accept(p, "else"))
        node->c = parse_scope(p, p->in_loop);
    qd_parser_expect(p, "endfor");
    return node;
}

static qd_node *parse_set(qd_parser *p) {
    qd_node *node = qd_parser_node(p, QD_NODE_SET, NULL);
    node->target = qd_parse_tuple(p, parse_target);
    if (node->target->kind == QD_NODE_NAME && qd_parser_accept(p, ".")) {
        node->target = qd_parser_node(p, QD_NODE_ATTRIBUTE, node->target);
        node->target->name = qd_parser_name(p);
    }
    if (qd_parser_accept(p, "=")) {
        node->a = qd_parse_tuple(p, qd_parse_expression);
        return node;
    }
    qd_node *capture = qd_parser_node(p, QD_NODE_CAPTURE, NULL);
    node->a = qd_parse_filters(p, capture);
    capture->a = parse_scope(p, false);
    qd_parser_expect(p, "endset");
    return node;
}

static qd_node *parse_macro(qd_parser *p) {
    if (p->scopes) /* it could outlive the variables that it sees */
        qd_sandbox_refuse(p->box, "a macro inside a loop, a block or another macro");
    qd_node *node = qd_parser_node(p, QD_NODE_MACRO, NULL);
    node->name = qd_parser_name(p);
    qd_parser_expect(p, "(");
    for (qd_node **link = &node->a; !qd_parser_accept(p, ")"); link = &(*link)->next) {
        if (node->a)
            qd_parser_expect(p, ",");
        *link = qd_parser_node(p, QD_NODE_KEYWORD, NULL);
        (*link)->name = qd_parser_name(p);
        if (qd_parser_accept(p, "="))
            (*link)->a = qd_parse_expression(p);
    }
    p->in_macro = true;
    node->b = parse_scope(p, false);
    p->in_macro = false;
    qd_parser_expect(p, "endmacro");
    return node;
}

/* transformers' mark on the assistant's words. It prints its body unchanged. */
static qd_node *parse_generation(qd_parser *p) {
    qd_node *capture = qd_parser_node(p, QD_NODE_CAPTURE, parse_scope(p, false));
    qd_parser_expect(p, "endgeneration");
    return qd_parser_node(p, QD_NODE_PRINT, capture);
}

static qd_node *parse_jump(qd_parser *p) {
    qd_view name = p->at[-1].text;
    if (!p->in_loop)
        qd_sandbox_refuse(p->box, "`%.*s` outside a loop's own body", QD_SHOWN(name));
    return qd_parser_node(p, qd_string_is(name, "break") ? QD_NODE_BREAK : QD_NODE_CONTINUE, NULL);
}

static qd_node *parse_tag(qd_parser *p) {
    static const struct {
        const char *names;
        qd_node *(*parse)(qd_parser *);
    } tags[] = {
        {"if", parse_if},       {"for", parse_for},
        {"set", parse_set},     {"generation", parse_generation},
        {"macro", parse_macro}, {"break continue", parse_jump},
    };
    for (size_t i = 0; i < QD_COUNT(tags); i++)
        if (qd_parser_accept(p, tags[i].names))
            return tags[i].parse(p);
    qd_view name = qd_parser_name(p);
    qd_sandbox_refuse(p->box, "the tag `%.*s`", QD_SHOWN(name));
}

#define CLOSING_TAGS "elif else endif endfor endset endmacro endgeneration"

/* Stops at the end of the template, or at the name of a closing tag. */
static qd_node *parse_statements(qd_parser *p) {
    qd_node *first = NULL;
    qd_sandbox_enter(p->box);
    for (qd_node **link = &first; p->at->kind != QD_LEXEME_END; link = &(*link)->next) {
        if (p->at->kind == QD_LEXEME_TEXT) {
            *link = qd_parser_node(p, QD_NODE_PRINT, qd_parser_node(p, QD_NODE_LITERAL, NULL));
            (*link)->a->value = qd_value_string(p->at++->text);
        } else if (qd_parser_accept(p, "{{")) {
            *link = qd_parser_node(p, QD_NODE_PRINT, qd_parse_tuple(p, qd_parse_expression));
            qd_parser_expect(p, "}}");
        } else {
            qd_parser_expect(p, "{%");
            if (qd_parser_sees(p, CLOSING_TAGS))
                break;
            *link = parse_tag(p);
            qd_parser_expect(p, "%}");
        }
    }
    qd_sandbox_leave(p->box);
    return first;
}

const qd_node *qd_template_parse(qd_sandbox *box, qd_view source) {
    qd_parser p = {box, qd_template_lex(box, source)};
    const qd_node *body = parse_statements(&p);
    if (p.at->kind != QD_LEXEME_END)
        qd_sandbox_fail(box, "`%.*s` closes nothing", QD_SHOWN(p.at->text));
    return body;
}

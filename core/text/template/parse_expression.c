/* Expressions, from the tightest binding to the loosest. */
#include "core/base/memory.h"
#include "core/text/template/parser.h"

static qd_node *literal(qd_parser *p, qd_value value) {
    qd_node *node = qd_parser_node(p, QD_NODE_LITERAL, NULL);
    node->value = value;
    return node;
}

static qd_node *container(qd_parser *p, qd_value_kind kind, qd_node *items) {
    qd_node *node = qd_parser_node(p, QD_NODE_CONTAINER, items);
    node->value.kind = kind;
    return node;
}

/* Gives one node, or a short chain of them. */
typedef qd_node *item_parser(qd_parser *p);

static qd_node *parse_items(qd_parser *p, item_parser *item, const char *closing) {
    qd_node *first = NULL, **link = &first;
    while (!qd_parser_sees(p, closing)) {
        for (*link = item(p); *link;)
            link = &(*link)->next;
        if (!qd_parser_accept(p, ","))
            break;
    }
    qd_parser_expect(p, closing);
    return first;
}

static qd_node *parse_member(qd_parser *p) {
    qd_node *key = qd_parse_expression(p);
    qd_parser_expect(p, ":");
    key->next = qd_parse_expression(p);
    return key;
}

static qd_node *parse_argument(qd_parser *p) {
    if (qd_parser_sees(p, "* **"))
        qd_sandbox_refuse(p->box, "unpacking arguments with * or **");
    if (p->at->kind != QD_LEXEME_NAME || !qd_string_is(p->at[1].text, "="))
        return qd_parse_expression(p);
    qd_node *keyword = qd_parser_node(p, QD_NODE_KEYWORD, NULL);
    keyword->name = qd_parser_name(p);
    qd_parser_expect(p, "=");
    keyword->a = qd_parse_expression(p);
    return keyword;
}

qd_node *qd_parse_tuple(qd_parser *p, item_parser *item) {
    qd_node *first = item(p);
    if (!qd_parser_sees(p, ","))
        return first;
    for (qd_node *last = first; qd_parser_accept(p, ",") && !qd_parser_sees(p, ") }} %}");)
        last = last->next = item(p);
    return container(p, QD_VALUE_TUPLE, first);
}

static bool sees_string(const qd_parser *p) {
    return p->at->value.kind == QD_VALUE_STRING;
}

qd_node *qd_parse_primary(qd_parser *p) {
    if (sees_string(p)) {
        qd_text text = {0};
        while (sees_string(p))
            qd_sandbox_add(p->box, &text, p->at++->value.text);
        return literal(p, qd_value_string(qd_text_view(&text)));
    }
    if (p->at->kind == QD_LEXEME_LITERAL)
        return literal(p, p->at++->value);
    if (qd_parser_accept(p, "true True"))
        return literal(p, qd_value_bool(true));
    if (qd_parser_accept(p, "false False"))
        return literal(p, qd_value_bool(false));
    if (qd_parser_accept(p, "none None"))
        return literal(p, QD_NONE);
    if (qd_parser_sees(p, "self varargs caller") || (p->in_macro && qd_parser_sees(p, "kwargs")))
        qd_sandbox_refuse(p->box, "the special name `%.*s`", QD_SHOWN(p->at->text));
    if (p->at->kind == QD_LEXEME_NAME) {
        qd_node *node = qd_parser_node(p, QD_NODE_NAME, NULL);
        node->name = qd_parser_name(p);
        return node;
    }
    if (qd_parser_accept(p, "["))
        return container(p, QD_VALUE_LIST, parse_items(p, qd_parse_expression, "]"));
    if (qd_parser_accept(p, "{"))
        return container(p, QD_VALUE_DICT, parse_items(p, parse_member, "}"));
    if (!qd_parser_accept(p, "("))
        qd_parser_fail(p, "an expression");
    qd_sandbox_enter(p->box);
    qd_node *node = qd_parser_sees(p, ")") ? container(p, QD_VALUE_TUPLE, NULL)
                                           : qd_parse_tuple(p, qd_parse_expression);
    qd_sandbox_leave(p->box);
    qd_parser_expect(p, ")");
    return node;
}

static qd_node *parse_bound(qd_parser *p) {
    return qd_parser_sees(p, ": ]") ? literal(p, QD_NONE) : qd_parse_expression(p);
}

static void parse_subscript(qd_parser *p, qd_node *node) {
    node->b = qd_parser_sees(p, ":") ? literal(p, QD_NONE) : qd_parse_expression(p);
    if (qd_parser_accept(p, ":")) {
        node->kind = QD_NODE_SLICE;
        node->b->next = parse_bound(p);
        node->b->next->next = qd_parser_accept(p, ":") ? parse_bound(p) : literal(p, QD_NONE);
    }
    qd_parser_expect(p, "]");
}

static qd_node *parse_postfix(qd_parser *p, qd_node *node) {
    while (qd_parser_sees(p, ". [ (")) {
        node = qd_parser_node(p, QD_NODE_ITEM, node);
        if (qd_parser_accept(p, "[")) {
            parse_subscript(p, node);
        } else if (qd_parser_accept(p, "(")) {
            node->kind = QD_NODE_CALL;
            node->b = parse_items(p, parse_argument, ")");
        } else if ((++p->at)->value.kind == QD_VALUE_INT) {
            node->b = qd_parse_primary(p);
        } else {
            node->kind = QD_NODE_ATTRIBUTE;
            node->name = qd_parser_name(p);
        }
    }
    return node;
}

/* As in `is divisibleby 3`. */
static bool sees_bare_argument(const qd_parser *p) {
    return p->at->kind == QD_LEXEME_LITERAL || qd_parser_sees(p, "[ {") ||
           (p->at->kind == QD_LEXEME_NAME && !qd_parser_sees(p, "else or and"));
}

qd_node *qd_parse_filters(qd_parser *p, qd_node *node) {
    while (qd_parser_sees(p, "| is")) {
        bool is_test = p->at++->kind == QD_LEXEME_NAME;
        bool negated = is_test && qd_parser_accept(p, "not");
        node = qd_parser_node(p, is_test ? QD_NODE_TEST : QD_NODE_FILTER, node);
        node->name = qd_parser_name(p);
        if (qd_parser_accept(p, "("))
            node->b = parse_items(p, parse_argument, ")");
        else if (is_test && sees_bare_argument(p))
            node->b = parse_postfix(p, qd_parse_primary(p));
        if (negated)
            node = qd_parser_node(p, QD_NODE_NOT, node);
    }
    return node;
}

static qd_node *parse_signed(qd_parser *p) {
    if (!qd_parser_sees(p, "- +"))
        return parse_postfix(p, qd_parse_primary(p));
    qd_node *node = qd_parser_node(p, QD_NODE_SIGN, NULL);
    node->name = p->at++->text;
    qd_sandbox_enter(p->box);
    node->a = parse_signed(p);
    qd_sandbox_leave(p->box);
    return node;
}

static qd_node *parse_arithmetic(qd_parser *p, size_t level) {
    static const char *const levels[] = {"+ -", "~", "* / // %"};
    if (level == QD_COUNT(levels)) {
        qd_node *node = qd_parse_filters(p, parse_signed(p));
        if (qd_parser_sees(p, "**"))
            qd_sandbox_refuse(p->box, "the operator **");
        return node;
    }
    qd_node *node = parse_arithmetic(p, level + 1);
    while (qd_parser_sees(p, levels[level])) {
        node = qd_parser_node(p, QD_NODE_ARITHMETIC, node);
        node->name = p->at++->text;
        node->b = parse_arithmetic(p, level + 1);
    }
    return node;
}

static qd_node *parse_comparisons(qd_parser *p) {
    qd_node *node = qd_parser_node(p, QD_NODE_COMPARISONS, parse_arithmetic(p, 0));
    for (qd_node **link = &node->b; qd_parser_sees(p, "== != < <= > >= in not");) {
        *link = qd_parser_node(p, QD_NODE_COMPARISON, NULL);
        if (qd_parser_accept(p, "not")) {
            qd_parser_expect(p, "in");
            (*link)->name = QD_VIEW("not in");
        } else {
            (*link)->name = p->at++->text;
        }
        (*link)->a = parse_arithmetic(p, 0);
        link = &(*link)->next;
    }
    return node->b ? node : node->a;
}

static qd_node *parse_negation(qd_parser *p) {
    qd_sandbox_enter(p->box);
    qd_node *node = qd_parser_accept(p, "not") ? qd_parser_node(p, QD_NODE_NOT, parse_negation(p))
                                               : parse_comparisons(p);
    qd_sandbox_leave(p->box);
    return node;
}

static qd_node *parse_conjunction(qd_parser *p) {
    qd_node *node = parse_negation(p);
    while (qd_parser_accept(p, "and")) {
        node = qd_parser_node(p, QD_NODE_AND, node);
        node->b = parse_negation(p);
    }
    return node;
}

qd_node *qd_parse_disjunction(qd_parser *p) {
    qd_node *node = parse_conjunction(p);
    while (qd_parser_accept(p, "or")) {
        node = qd_parser_node(p, QD_NODE_OR, node);
        node->b = parse_conjunction(p);
    }
    return node;
}

qd_node *qd_parse_expression(qd_parser *p) {
    qd_sandbox_enter(p->box);
    qd_node *node = qd_parse_disjunction(p);
    while (qd_parser_accept(p, "if")) {
        qd_node *choice = qd_parser_node(p, QD_NODE_CHOICE, qd_parse_disjunction(p));
        choice->b = node;
        choice->c = qd_parser_accept(p, "else") ? qd_parse_expression(p) : NULL;
        node = choice;
    }
    qd_sandbox_leave(p->box);
    return node;
}

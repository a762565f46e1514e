/* A template's tree. */
#pragma once

#include "core/text/template/value.h"

/* Where a part is "items" or a "body", it is the first of a chain. A part in brackets may be NULL.
 */
typedef enum {
    QD_NODE_LITERAL,     /* value */
    QD_NODE_NAME,        /* name */
    QD_NODE_CONTAINER,   /* value.kind; a: items, for a dict key and value in turn */
    QD_NODE_ATTRIBUTE,   /* a.name */
    QD_NODE_ITEM,        /* a[b] */
    QD_NODE_SLICE,       /* a[b], where b is three items */
    QD_NODE_CALL,        /* a(b: items) */
    QD_NODE_FILTER,      /* a | name(b: items) */
    QD_NODE_TEST,        /* a is name(b: items) */
    QD_NODE_KEYWORD,     /* name = [a], among arguments or parameters */
    QD_NODE_NOT,         /* not a */
    QD_NODE_SIGN,        /* name a */
    QD_NODE_AND,         /* a and b */
    QD_NODE_OR,          /* a or b */
    QD_NODE_ARITHMETIC,  /* a name b */
    QD_NODE_COMPARISONS, /* a, then b: items of the next kind */
    QD_NODE_COMPARISON,  /* name a */
    QD_NODE_CHOICE,      /* b if a else [c] */
    QD_NODE_CAPTURE,     /* what a: body prints, in a scope of its own */

    QD_NODE_PRINT, /* a */
    QD_NODE_IF,    /* if a, b: body, else c: body */
    QD_NODE_FOR,   /* for target in a if [condition], b: body, else c: body */
    QD_NODE_SET,   /* target = a */
    QD_NODE_MACRO, /* name(a: keyword items), b: body */
    QD_NODE_BREAK,
    QD_NODE_CONTINUE,
} qd_node_kind;

typedef struct qd_node {
    qd_node_kind kind;
    int line;
    qd_view name;
    qd_value value;
    struct qd_node *a, *b, *c, *target, *condition, *next;
} qd_node;

/* The template's body, which is NULL if it is empty. */
const qd_node *qd_template_parse(qd_sandbox *box, qd_view source);
/* `variables` is a dict. */
qd_view qd_template_render(qd_sandbox *box, const qd_node *body, const qd_items *variables);

/* What the evaluation of expressions and the running of statements share. */
#pragma once

#include "core/text/template/builtins.h"
#include "core/text/template/syntax.h"

/* The template has one, and so has each turn of a loop, each macro call and each captured block. */
typedef struct qd_scope {
    qd_sandbox *box;
    const qd_items *given; /* the caller's variables. QD_VALUE_ABSENT: one that cannot be known */
    struct qd_scope *outer;
    qd_items variables;
    uint64_t read, read_within; /* of `given`, a bit each: here, and in the scopes inside */
} qd_scope;

static inline qd_scope qd_scope_within(qd_scope *outer) {
    return (qd_scope){outer->box, outer->given, outer};
}

void qd_scope_set(qd_scope *scope, qd_view name, qd_value value);
qd_value qd_evaluate(qd_scope *scope, const qd_node *node);

/* What `body` prints. */
qd_value qd_render_capture(qd_scope *scope, const qd_node *body);
qd_value qd_loop_attribute(struct qd_loop *loop, qd_view name);

/* Runs statements. */
#include "core/text/template/evaluate.h"
#include "core/text/template/print.h"

typedef enum { GO_ON, CONTINUE, BREAK } flow;

/* A loop's condition sees what earlier turns did to a namespace, so items are tested only when
 * they are needed, as in Jinja. */
typedef struct qd_loop {
    qd_sandbox *box;
    const qd_node *node;
    qd_scope *scope; /* NULL once the loop has ended, and while its condition runs */
    const qd_items *source;
    size_t tested;
    qd_items accepted;
    size_t index;
} qd_loop;

static void assign(qd_scope *scope, const qd_node *target, qd_value value) {
    qd_sandbox *box = scope->box;
    if (target->kind == QD_NODE_NAME) {
        qd_scope_set(scope, target->name, value);
    } else if (target->kind == QD_NODE_ATTRIBUTE) {
        qd_value holder = qd_evaluate(scope, target->a);
        if (holder.kind != QD_VALUE_NAMESPACE)
            qd_value_reject(box, holder, "setting an attribute");
        qd_dict_set(box, holder.items, qd_value_string(target->name), value);
    } else if (target->kind == QD_NODE_CONTAINER && target->value.kind == QD_VALUE_TUPLE) {
        const qd_items *items = qd_value_iterate(box, value);
        size_t used = 0;
        qd_sandbox_enter(box);
        for (target = target->a; target && used < items->count; target = target->next)
            assign(scope, target, items->at[used++]);
        qd_sandbox_leave(box);
        if (target || used < items->count)
            qd_sandbox_fail(box, "%zu values do not fit the names they are unpacked to",
                            items->count);
    } else {
        qd_sandbox_fail(box, "only names can be assigned to");
    }
}

static bool passes(qd_loop *loop, qd_value item) {
    qd_scope inner = qd_scope_within(loop->scope);
    loop->scope = NULL;
    assign(&inner, loop->node->target, item);
    bool passed = qd_value_truth(qd_evaluate(&inner, loop->node->condition));
    loop->scope = inner.outer;
    return passed;
}

static bool has_item(qd_loop *loop, size_t index) {
    while (loop->accepted.count <= index && loop->tested < loop->source->count) {
        qd_value item = loop->source->at[loop->tested++];
        if (!loop->node->condition || passes(loop, item))
            qd_items_add(loop->box, &loop->accepted, item);
    }
    return index < loop->accepted.count;
}

static int64_t length_of(qd_loop *loop) {
    has_item(loop, SIZE_MAX);
    return (int64_t)loop->accepted.count;
}

qd_value qd_loop_attribute(qd_loop *loop, qd_view name) {
    if (!loop->scope)
        qd_sandbox_refuse(loop->box, "reading `loop` outside its body");
    size_t at = loop->index;
    int base; /* what the attribute counts from */
    if ((base = qd_string_among(name, "index0 index")) >= 0)
        return qd_value_int((int64_t)at + base);
    if (qd_string_is(name, "first"))
        return qd_value_bool(at == 0);
    if (qd_string_is(name, "last"))
        return qd_value_bool(!has_item(loop, at + 1));
    if (qd_string_is(name, "length"))
        return qd_value_int(length_of(loop));
    if ((base = qd_string_among(name, "revindex0 revindex")) >= 0)
        return qd_value_int(length_of(loop) - (int64_t)at - 1 + base);
    if (qd_string_is(name, "previtem"))
        return at ? loop->accepted.at[at - 1] : qd_value_undefined(name);
    if (qd_string_is(name, "nextitem"))
        return has_item(loop, at + 1) ? loop->accepted.at[at + 1] : qd_value_undefined(name);
    qd_sandbox_refuse(loop->box, "`loop.%.*s`", QD_SHOWN(name));
}

static flow run_body(qd_scope *scope, const qd_node *node, qd_text *out);

static flow run_loop(qd_scope *scope, const qd_node *node, qd_text *out) {
    qd_loop *loop = qd_sandbox_alloc(scope->box, sizeof *loop);
    *loop = (qd_loop){scope->box, node, scope,
                      qd_value_iterate(scope->box, qd_evaluate(scope, node->a))};
    bool finished_a_turn = false; /* Jinja runs `else` unless a turn reached the body's end */
    qd_items variables = {0};
    for (flow next = GO_ON; next != BREAK && has_item(loop, loop->index); loop->index++) {
        qd_scope inner = qd_scope_within(scope);
        inner.variables = (qd_items){variables.at, 0, variables.capacity};
        assign(&inner, node->target, loop->accepted.at[loop->index]);
        qd_scope_set(&inner, QD_VIEW("loop"), (qd_value){QD_VALUE_LOOP, .loop = loop});
        next = run_body(&inner, node->b, out);
        finished_a_turn |= next == GO_ON;
        variables = inner.variables; /* the next turn reuses their memory */
    }
    loop->scope = NULL;
    qd_scope inner = qd_scope_within(scope);
    return finished_a_turn ? GO_ON : run_body(&inner, node->c, out);
}

static flow run_statement(qd_scope *scope, const qd_node *node, qd_text *out) {
    switch (node->kind) {
    case QD_NODE_PRINT:
        qd_sandbox_add(scope->box, out, qd_value_print(scope->box, qd_evaluate(scope, node->a)));
        return GO_ON;
    case QD_NODE_IF:
        return run_body(scope, qd_value_truth(qd_evaluate(scope, node->a)) ? node->b : node->c,
                        out);
    case QD_NODE_FOR:
        return run_loop(scope, node, out);
    case QD_NODE_SET:
        assign(scope, node->target, qd_evaluate(scope, node->a));
        return GO_ON;
    case QD_NODE_MACRO:
        qd_scope_set(scope, node->name, (qd_value){QD_VALUE_MACRO, .macro = node});
        return GO_ON;
    default:
        return node->kind == QD_NODE_BREAK ? BREAK : CONTINUE;
    }
}

static flow run_body(qd_scope *scope, const qd_node *node, qd_text *out) {
    flow next = GO_ON;
    qd_sandbox_enter(scope->box);
    for (; node && next == GO_ON; node = node->next)
        next = run_statement(scope, node, out);
    qd_sandbox_leave(scope->box);
    return next;
}

qd_value qd_render_capture(qd_scope *scope, const qd_node *body) {
    qd_text out = {0};
    run_body(scope, body, &out);
    return qd_value_string(qd_text_view(&out));
}

qd_view qd_template_render(qd_sandbox *box, const qd_node *body, const qd_items *variables) {
    qd_scope scope = {box, variables};
    return qd_render_capture(&scope, body).text;
}

/* Variables, and the values of expressions. */
#include "core/text/template/evaluate.h"

#include "core/text/template/lookup.h"
#include "core/text/template/operators.h"

static uint64_t bit_of(const qd_scope *scope, const qd_value *given) {
    return given ? UINT64_C(1) << (given - scope->given->at) / 2 % 64 : 0;
}

static qd_value look_up(qd_scope *scope, qd_view name) {
    for (const qd_scope *s = scope; s; s = s->outer) {
        qd_sandbox_step(scope->box, 1);
        const qd_value *found = qd_dict_find(scope->box, &s->variables, qd_value_string(name));
        if (found && found->kind == QD_VALUE_ABSENT)
            qd_sandbox_refuse(scope->box, "a default that reads the parameter `%.*s` early",
                              QD_SHOWN(name));
        if (found)
            return *found;
    }
    const qd_value *given = qd_dict_find(scope->box, scope->given, qd_value_string(name));
    if (!given)
        return qd_builtin_find(scope->box, qd_functions, name)
                   ? (qd_value){QD_VALUE_FUNCTION, .text = name}
                   : qd_value_undefined(name);
    if (given->kind == QD_VALUE_ABSENT)
        qd_sandbox_fail(scope->box,
                        "`%.*s` would be the default of a Python class; state it, or null, in "
                        "tokenizer_config.json",
                        QD_SHOWN(name));
    scope->read |= bit_of(scope, given);
    for (qd_scope *s = scope->outer; s; s = s->outer)
        s->read_within |= bit_of(scope, given);
    return *given;
}

void qd_scope_set(qd_scope *scope, qd_view name, qd_value value) {
    /* Jinja's compiler may then have hidden the given variable from the start of the scope. */
    uint64_t doubtful = scope->read_within & ~scope->read;
    if (doubtful &&
        doubtful & bit_of(scope, qd_dict_find(scope->box, scope->given, qd_value_string(name))))
        qd_sandbox_refuse(scope->box, "setting `%.*s` after only an inner block has read it",
                          QD_SHOWN(name));
    qd_dict_set(scope->box, &scope->variables, qd_value_string(name), value);
}

static qd_arguments evaluate_arguments(qd_scope *scope, const qd_node *node) {
    qd_arguments arguments = {0};
    for (; node; node = node->next) {
        bool is_named = node->kind == QD_NODE_KEYWORD;
        if (is_named
                ? qd_dict_find(scope->box, &arguments.named, qd_value_string(node->name)) != NULL
                : arguments.named.count > 0)
            qd_sandbox_fail(scope->box, "an argument is repeated or out of order");
        if (is_named)
            qd_dict_set(scope->box, &arguments.named, qd_value_string(node->name),
                        qd_evaluate(scope, node->a));
        else
            qd_items_add(scope->box, &arguments.positional, qd_evaluate(scope, node));
    }
    return arguments;
}

static qd_value call_macro(qd_scope *scope, const qd_node *macro, const qd_arguments *arguments) {
    while (scope->outer) /* where every macro is defined */
        scope = scope->outer;
    qd_scope inner = qd_scope_within(scope);
    size_t used = 0;
    for (const qd_node *parameter = macro->a; parameter; parameter = parameter->next) {
        qd_value value = used < arguments->positional.count
                             ? arguments->positional.at[used]
                             : qd_dict_get(scope->box, &arguments->named, parameter->name);
        used += value.kind != QD_VALUE_ABSENT;
        qd_scope_set(&inner, parameter->name, value);
    }
    if (used != arguments->positional.count + arguments->named.count / 2)
        qd_sandbox_fail(scope->box, "the macro `%.*s` does not take these arguments",
                        QD_SHOWN(macro->name));
    for (const qd_node *parameter = macro->a; parameter; parameter = parameter->next)
        if (qd_dict_get(scope->box, &inner.variables, parameter->name).kind == QD_VALUE_ABSENT)
            qd_scope_set(&inner, parameter->name,
                         parameter->a ? qd_evaluate(&inner, parameter->a)
                                      : qd_value_undefined(parameter->name));
    return qd_render_capture(&inner, macro->b);
}

static qd_value call(qd_scope *scope, const qd_node *node, qd_value subject) {
    qd_sandbox *box = scope->box;
    qd_arguments arguments = evaluate_arguments(scope, node->b);
    box->line = node->line;
    if (node->kind == QD_NODE_FILTER)
        return qd_builtin_call(box, qd_filters, "filter", node->name, subject, &arguments);
    if (node->kind == QD_NODE_TEST)
        return qd_builtin_call(box, qd_predicates, "test", node->name, subject, &arguments);
    if (subject.kind == QD_VALUE_MACRO)
        return call_macro(scope, subject.macro, &arguments);
    if (subject.kind == QD_VALUE_FUNCTION)
        return qd_builtin_call(box, qd_functions, "function", subject.text, QD_NONE, &arguments);
    if (subject.kind != QD_VALUE_METHOD)
        qd_value_reject(box, subject, "a call");
    qd_value self = subject.items->at[0];
    qd_view name = subject.items->at[1].text;
    if (qd_value_is_array(self))
        qd_sandbox_refuse(box, "the list method `%.*s`", QD_SHOWN(name));
    return qd_builtin_call(box, self.kind == QD_VALUE_DICT ? qd_dict_methods : qd_string_methods,
                           "method", name, self, &arguments);
}

static qd_value build_container(qd_scope *scope, const qd_node *node) {
    qd_value result = qd_value_new(scope->box, node->value.kind);
    for (const qd_node *item = node->a; item; item = item->next) {
        qd_value value = qd_evaluate(scope, item);
        if (result.kind == QD_VALUE_DICT) {
            item = item->next;
            qd_dict_set(scope->box, result.items, value, qd_evaluate(scope, item));
        } else {
            qd_items_add(scope->box, result.items, value);
        }
    }
    return result;
}

static bool all_hold(qd_scope *scope, qd_value left, const qd_node *comparison) {
    for (; comparison; comparison = comparison->next) {
        qd_value right = qd_evaluate(scope, comparison->a);
        if (!qd_value_compare(scope->box, comparison->name, left, right))
            return false;
        left = right;
    }
    return true;
}

/* The nodes that start by evaluating their part `a`. */
static qd_value apply(qd_scope *scope, const qd_node *node, qd_value a) {
    qd_sandbox *box = scope->box;
    switch (node->kind) {
    case QD_NODE_ATTRIBUTE:
        return a.kind == QD_VALUE_LOOP ? qd_loop_attribute(a.loop, node->name)
                                       : qd_value_attribute(box, a, node->name);
    case QD_NODE_ITEM:
        return qd_value_item(box, a, qd_evaluate(scope, node->b));
    case QD_NODE_SLICE: {
        qd_value start = qd_evaluate(scope, node->b), stop = qd_evaluate(scope, node->b->next);
        return qd_value_slice(box, a, start, stop, qd_evaluate(scope, node->b->next->next));
    }
    case QD_NODE_NOT:
        return qd_value_bool(!qd_value_truth(a));
    case QD_NODE_SIGN:
        if (!qd_value_is_number(a))
            qd_value_reject(box, a, "arithmetic");
        return qd_value_calculate(box, QD_VIEW("*"), a,
                                  qd_value_int(qd_string_is(node->name, "-") ? -1 : 1));
    case QD_NODE_AND:
        return qd_value_truth(a) ? qd_evaluate(scope, node->b) : a;
    case QD_NODE_OR:
        return qd_value_truth(a) ? a : qd_evaluate(scope, node->b);
    case QD_NODE_ARITHMETIC:
        return qd_value_calculate(box, node->name, a, qd_evaluate(scope, node->b));
    case QD_NODE_COMPARISONS:
        return qd_value_bool(all_hold(scope, a, node->b));
    case QD_NODE_CHOICE:
        if (qd_value_truth(a))
            return qd_evaluate(scope, node->b);
        return node->c ? qd_evaluate(scope, node->c) : qd_value_undefined(QD_VIEW("else"));
    default:
        return call(scope, node, a);
    }
}

qd_value qd_evaluate(qd_scope *scope, const qd_node *node) {
    scope->box->line = node->line;
    qd_sandbox_enter(scope->box);
    qd_value value = node->value;
    if (node->kind == QD_NODE_NAME) {
        value = look_up(scope, node->name);
    } else if (node->kind == QD_NODE_CONTAINER) {
        value = build_container(scope, node);
    } else if (node->kind == QD_NODE_CAPTURE) {
        qd_scope inner = qd_scope_within(scope);
        value = qd_render_capture(&inner, node->a);
    } else if (node->kind != QD_NODE_LITERAL) {
        value = apply(scope, node, qd_evaluate(scope, node->a));
    }
    qd_sandbox_leave(scope->box);
    return value;
}

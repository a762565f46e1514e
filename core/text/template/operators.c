#include "core/text/template/operators.h"

#include <math.h>

#include "core/base/memory.h"
#include "core/text/template/print.h"

static qd_value join(qd_sandbox *box, qd_view a, qd_view b) {
    qd_text text = {0};
    text.bytes = qd_sandbox_grow(box, NULL, &text.capacity, a.size + b.size, 1);
    qd_sandbox_add(box, &text, a);
    qd_sandbox_add(box, &text, b);
    return qd_value_string(qd_text_view(&text));
}

static void extend(qd_sandbox *box, qd_items *items, const qd_items *more) {
    for (size_t i = 0; i < more->count; i++)
        qd_items_add(box, items, more->at[i]);
}

static bool is_sequence(qd_value value) {
    return value.kind == QD_VALUE_STRING || qd_value_is_array(value);
}

static qd_value concatenate(qd_sandbox *box, qd_value a, qd_value b) {
    if (a.kind != b.kind)
        qd_value_reject(box, b,
                        a.kind == QD_VALUE_STRING ? "adding to a string" : "adding to a sequence");
    if (a.kind == QD_VALUE_STRING)
        return join(box, a.text, b.text);
    qd_value sum = qd_value_new(box, a.kind);
    extend(box, sum.items, a.items);
    extend(box, sum.items, b.items);
    return sum;
}

/* What is added to a string marked `safe` has its HTML escaped, and the sum is marked too. */
static qd_view escaped(qd_sandbox *box, qd_value value) {
    static const char *const entities[][2] = {
        {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}};
    if (value.kind == QD_VALUE_MARKUP)
        return value.text;
    qd_view text = qd_value_need_string(box, value);
    for (size_t i = 0; i < QD_COUNT(entities); i++)
        text = qd_string_replace(box, text, qd_view_of(entities[i][0]), qd_view_of(entities[i][1]),
                                 -1);
    return text;
}

static qd_value repeat(qd_sandbox *box, qd_value sequence, int64_t times) {
    if (times <= 0 || !qd_value_truth(sequence))
        times = 0;
    if (sequence.kind == QD_VALUE_STRING) {
        qd_text text = {0};
        while (times--)
            qd_sandbox_add(box, &text, sequence.text);
        return qd_value_string(qd_text_view(&text));
    }
    qd_value result = qd_value_new(box, sequence.kind);
    while (times--)
        extend(box, result.items, sequence.items);
    return result;
}

/* Here "/" is the division that rounds down, and `b` is not 0 for it or for "%". */
static qd_value calculate_whole(qd_sandbox *box, char symbol, int64_t a, int64_t b) {
    int64_t result;
    bool overflows = false;
    if (symbol == '+') {
        overflows = __builtin_add_overflow(a, b, &result);
    } else if (symbol == '-') {
        overflows = __builtin_sub_overflow(a, b, &result);
    } else if (symbol == '*' || b == -1) {
        overflows = __builtin_mul_overflow(a, symbol == '%' ? 0 : b, &result);
    } else {
        bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
        result = symbol == '/' ? a / b - rounded_up : a % b + (rounded_up ? b : 0);
    }
    if (overflows)
        qd_sandbox_refuse(box, "an integer beyond 64 bits");
    return qd_value_int(result);
}

static qd_value calculate_real(qd_sandbox *box, qd_view symbol, double a, double b) {
    char c = symbol.bytes[0];
    if (c == '%' || symbol.size > 1)
        qd_sandbox_refuse(box, "the operator %.*s on floats", QD_SHOWN(symbol));
    double result = c == '+' ? a + b : c == '-' ? a - b : c == '*' ? a * b : a / b;
    if (!isfinite(result))
        qd_sandbox_refuse(box, "an infinite float");
    return qd_value_float(result);
}

qd_value qd_value_calculate(qd_sandbox *box, qd_view symbol, qd_value a, qd_value b) {
    char c = symbol.bytes[0];
    if (c == '~')
        return join(box, qd_value_print(box, a), qd_value_print(box, b));
    if (a.kind == QD_VALUE_MARKUP || b.kind == QD_VALUE_MARKUP) {
        if (c != '+')
            qd_sandbox_refuse(box, "the operator %c on a string marked `safe`", c);
        return (qd_value){QD_VALUE_MARKUP,
                          .text = join(box, escaped(box, a), escaped(box, b)).text};
    }
    if (c == '+' && is_sequence(a))
        return concatenate(box, a, b);
    if (c == '*' && is_sequence(a))
        return repeat(box, a, qd_value_need_int(box, b));
    if (c == '*' && is_sequence(b))
        return repeat(box, b, qd_value_need_int(box, a));
    if (c == '%' && a.kind == QD_VALUE_STRING)
        qd_sandbox_refuse(box, "formatting with %%");
    if (!qd_value_is_number(a) || !qd_value_is_number(b))
        qd_value_reject(box, qd_value_is_number(a) ? b : a, "arithmetic");
    if ((c == '/' || c == '%') && !qd_value_truth(b))
        qd_sandbox_fail(box, "division by zero");
    if (qd_value_is_whole(a) && qd_value_is_whole(b) && !qd_string_is(symbol, "/"))
        return calculate_whole(box, c, a.integer, b.integer);
    return calculate_real(box, symbol, qd_value_need_real(box, a), qd_value_need_real(box, b));
}

static bool contains(qd_sandbox *box, qd_value whole, qd_value part) {
    if (whole.kind == QD_VALUE_STRING)
        return qd_string_find(box, whole.text, qd_value_need_string(box, part)) >= 0;
    if (whole.kind == QD_VALUE_DICT)
        return qd_dict_find(box, whole.items, part) != NULL;
    const qd_items *items = qd_value_iterate(box, whole);
    for (size_t i = 0; i < items->count; i++)
        if (qd_value_equal(box, items->at[i], part))
            return true;
    return false;
}

bool qd_value_compare(qd_sandbox *box, qd_view symbol, qd_value a, qd_value b) {
    char c = symbol.bytes[0];
    if (c == '=' || c == '!')
        return qd_value_equal(box, a, b) == (c == '=');
    if (c != '<' && c != '>')
        return contains(box, b, a) == qd_string_is(symbol, "in");
    int order = qd_value_order(box, a, b);
    return order ? (order < 0) == (c == '<') : symbol.size == 2;
}

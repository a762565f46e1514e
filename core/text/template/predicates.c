/* Jinja's tests, as in `x is defined`. */
#include "core/text/template/builtins.h"
#include "core/text/template/operators.h"

#define KIND(name) (1 << QD_VALUE_##name)

/* An undefined value has the methods of a container and of a function, so Python takes it for one.
 */
enum {
    SEQUENCES =
        KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(RANGE) | KIND(DICT),
    ITERABLES = SEQUENCES | KIND(DICT_VIEW) | KIND(GENERATOR) | KIND(LOOP),
    CALLABLES = KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(FUNCTION) | KIND(METHOD),
};

enum { EQUAL, UNEQUAL, LESS, AT_MOST, GREATER, AT_LEAST, WITHIN };

static qd_value is_of_kind(const qd_call *call) {
    return qd_value_bool(call->variant >> call->self.kind & 1);
}

static qd_value is_boolean(const qd_call *call) {
    return qd_value_bool(call->self.kind == QD_VALUE_BOOL && call->self.integer == call->variant);
}

static qd_value leaves_remainder(const qd_call *call) {
    qd_value divisor = call->at[0].kind == QD_VALUE_ABSENT ? qd_value_int(2) : call->at[0];
    qd_value remainder = qd_value_calculate(call->box, QD_VIEW("%"), call->self, divisor);
    return qd_value_bool(remainder.integer == call->variant);
}

static qd_value compares(const qd_call *call) {
    static const char *const symbols[] = {"==", "!=", "<", "<=", ">", ">=", "in"};
    return qd_value_bool(
        qd_value_compare(call->box, qd_view_of(symbols[call->variant]), call->self, call->at[0]));
}

static qd_value is_same(const qd_call *call) {
    qd_value other = call->at[0];
    if (other.kind != QD_VALUE_NONE && other.kind != QD_VALUE_BOOL)
        qd_sandbox_refuse(call->box, "`sameas` with anything but true, false or none");
    return qd_value_bool(call->self.kind == other.kind &&
                         qd_value_equal(call->box, call->self, other));
}

const qd_builtin qd_predicates[] = {
    {"defined", is_of_kind, "", 0, ~KIND(UNDEFINED)},
    {"undefined", is_of_kind, "", 0, KIND(UNDEFINED)},
    {"none", is_of_kind, "", 0, KIND(NONE)},
    {"string", is_of_kind, "", 0, KIND(STRING)},
    {"mapping", is_of_kind, "", 0, KIND(DICT)},
    {"iterable", is_of_kind, "", 0, ITERABLES},
    {"sequence", is_of_kind, "", 0, SEQUENCES},
    {"callable", is_of_kind, "", 0, CALLABLES},
    {"boolean", is_of_kind, "", 0, KIND(BOOL)},
    {"integer", is_of_kind, "", 0, KIND(INT)},
    {"float", is_of_kind, "", 0, KIND(FLOAT)},
    {"number", is_of_kind, "", 0, KIND(BOOL) | KIND(INT) | KIND(FLOAT)},
    {"true", is_boolean, "", 0, true},
    {"false", is_boolean, "", 0, false},
    {"odd", leaves_remainder, "", 0, 1},
    {"even", leaves_remainder, "", 0, 0},
    {"divisibleby", leaves_remainder, "num", 1, 0},
    {"== eq equalto", compares, "-", 1, EQUAL},
    {"!= ne", compares, "-", 1, UNEQUAL},
    {"< lt lessthan", compares, "-", 1, LESS},
    {"<= le", compares, "-", 1, AT_MOST},
    {"> gt greaterthan", compares, "-", 1, GREATER},
    {">= ge", compares, "-", 1, AT_LEAST},
    {"in", compares, "seq", 1, WITHIN},
    {"sameas", is_same, "other", 1},
    {NULL},
};

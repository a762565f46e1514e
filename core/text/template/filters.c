/* Jinja's filters, with transformers' tojson. */
#include <math.h>

#include "core/text/template/builtins.h"
#include "core/text/template/lookup.h"
#include "core/text/template/operators.h"
#include "core/text/template/print.h"

enum { REJECTS = 1, BY_ATTRIBUTE = 2 };

static qd_view printed(const qd_call *call, qd_value value) {
    return qd_value_print(call->box, value);
}

static qd_value to_string(const qd_call *call) {
    return (qd_value){(qd_value_kind)call->variant, .text = printed(call, call->self)};
}

static qd_value trim(const qd_call *call) {
    bool given = qd_value_is_given(call->at[0]);
    qd_view characters = given ? qd_value_need_string(call->box, call->at[0]) : QD_VIEW("");
    return qd_value_string(qd_string_strip(call->box, printed(call, call->self),
                                           given ? &characters : NULL, QD_BOTH_SIDES));
}

static qd_value recase(const qd_call *call) {
    return qd_value_string(
        qd_string_recase(call->box, printed(call, call->self), (qd_letter_case)call->variant));
}

static qd_value replace(const qd_call *call) {
    int64_t count = qd_value_is_given(call->at[2]) ? qd_value_need_int(call->box, call->at[2]) : -1;
    return qd_value_string(qd_string_replace(call->box, printed(call, call->self),
                                             printed(call, call->at[0]), printed(call, call->at[1]),
                                             count));
}

/* A string as it is, or that many spaces. */
static qd_view indentation(qd_sandbox *box, qd_value width) {
    if (width.kind == QD_VALUE_STRING)
        return width.text;
    return qd_value_calculate(box, QD_VIEW("*"), qd_value_string(QD_VIEW(" ")), width).text;
}

static qd_value indent(const qd_call *call) {
    qd_sandbox *box = call->box;
    qd_view margin =
        indentation(box, call->at[0].kind == QD_VALUE_ABSENT ? qd_value_int(4) : call->at[0]);
    qd_view rest =
        qd_value_calculate(box, QD_VIEW("+"), call->self, qd_value_string(QD_VIEW("\n"))).text;
    qd_text text = {0};
    for (bool first = true; rest.size; first = false) {
        qd_view line = qd_string_take_line(box, &rest);
        if (!first)
            qd_sandbox_add(box, &text, QD_VIEW("\n"));
        if (first ? qd_value_truth(call->at[1]) : line.size || qd_value_truth(call->at[2]))
            qd_sandbox_add(box, &text, margin);
        qd_sandbox_add(box, &text, line);
    }
    return qd_value_string(qd_text_view(&text));
}

static qd_value to_json(const qd_call *call) {
    qd_json_style style = {.ensure_ascii = qd_value_truth(call->at[0]),
                           .sort_keys = qd_value_truth(call->at[3]),
                           .after_item = QD_VIEW(", "),
                           .after_key = QD_VIEW(": ")};
    qd_view margin;
    if (qd_value_is_given(call->at[1])) {
        margin = indentation(call->box, call->at[1]);
        style.indent = &margin;
        style.after_item = QD_VIEW(",");
    }
    if (qd_value_is_given(call->at[2])) {
        const qd_items *separators = qd_value_iterate(call->box, call->at[2]);
        if (separators->count != 2)
            qd_sandbox_fail(call->box, "`tojson` takes two separators");
        style.after_item = qd_value_need_string(call->box, separators->at[0]);
        style.after_key = qd_value_need_string(call->box, separators->at[1]);
    }
    return qd_value_string(qd_value_print_json(call->box, call->self, &style));
}

/* Reads up to 18 plain digits. */
static bool read_digits(qd_view text, int64_t *number) {
    *number = 0;
    if (!text.size || text.size > 18)
        return false;
    for (size_t i = 0; i < text.size; i++) {
        if (text.bytes[i] < '0' || text.bytes[i] > '9')
            return false;
        *number = *number * 10 + (text.bytes[i] - '0');
    }
    return true;
}

static qd_value to_int(const qd_call *call) {
    qd_value value = call->self;
    if (qd_value_is_whole(value))
        return qd_value_int(value.integer);
    if (value.kind == QD_VALUE_FLOAT && fabs(value.real) < 0x1p63)
        return qd_value_int((int64_t)value.real);
    if (value.kind == QD_VALUE_NONE)
        return call->at[0].kind == QD_VALUE_ABSENT ? qd_value_int(0) : call->at[0];
    qd_view text = qd_string_strip(call->box, qd_value_need_string(call->box, value),
                                   &QD_VIEW(" \t\r\n"), QD_BOTH_SIDES);
    bool negative = qd_view_starts(text, QD_VIEW("-"));
    int64_t number;
    if (!read_digits(qd_view_from(text, negative), &number))
        qd_sandbox_refuse(call->box, "the filter `int` on \"%.*s\"", QD_SHOWN(text));
    return qd_value_int(negative ? -number : number);
}

static qd_value to_float(const qd_call *call) {
    return qd_value_float(qd_value_need_real(call->box, call->self));
}

static qd_value absolute(const qd_call *call) {
    if (!qd_value_is_whole(call->self))
        return qd_value_float(fabs(qd_value_need_real(call->box, call->self)));
    qd_value sign = qd_value_int(call->self.integer < 0 ? -1 : 1);
    return qd_value_calculate(call->box, QD_VIEW("*"), call->self, sign);
}

static qd_value or_default(const qd_call *call) {
    bool lacking = call->self.kind == QD_VALUE_UNDEFINED ||
                   (qd_value_truth(call->at[1]) && !qd_value_truth(call->self));
    if (!lacking)
        return call->self;
    return call->at[0].kind == QD_VALUE_ABSENT ? qd_value_string(QD_VIEW("")) : call->at[0];
}

static qd_value length(const qd_call *call) {
    return qd_value_int(qd_value_length(call->box, call->self));
}

static qd_value to_list(const qd_call *call) {
    qd_value list = qd_value_new(call->box, QD_VALUE_LIST);
    *list.items = *qd_value_iterate(call->box, call->self);
    return list;
}

static qd_value end_item(const qd_call *call) {
    if (call->variant == QD_RIGHT && call->self.kind == QD_VALUE_GENERATOR)
        qd_value_reject(call->box, call->self, "`last`");
    return qd_value_item(call->box, to_list(call), qd_value_int(call->variant == QD_LEFT ? 0 : -1));
}

static qd_value reverse(const qd_call *call) {
    bool is_string = call->self.kind == QD_VALUE_STRING;
    qd_value reversed = qd_value_slice(call->box, is_string ? call->self : to_list(call), QD_NONE,
                                       QD_NONE, qd_value_int(-1));
    if (!is_string && call->self.kind != QD_VALUE_GENERATOR) /* that one Jinja makes a list */
        reversed.kind = QD_VALUE_GENERATOR;
    return reversed;
}

static qd_value pairs(const qd_call *call) {
    if (call->self.kind == QD_VALUE_UNDEFINED)
        return qd_value_new(call->box, QD_VALUE_GENERATOR);
    if (call->self.kind != QD_VALUE_DICT)
        qd_value_reject(call->box, call->self, "`items`");
    return qd_dict_pairs(call->box, call->self.items, QD_VALUE_GENERATOR);
}

/* Follows a path such as "function.name", if there is one. `fallback` mends each undefined step. */
static qd_value follow(qd_sandbox *box, qd_value item, qd_value path, qd_value fallback) {
    for (bool more = qd_value_is_given(path); more;) {
        qd_value key = path;
        int64_t dot = -1, index;
        if (path.kind == QD_VALUE_STRING) {
            dot = qd_string_find(box, path.text, QD_VIEW("."));
            key.text.size = dot < 0 ? path.text.size : (size_t)dot;
            path.text = qd_view_from(path.text, dot + 1);
            if (read_digits(key.text, &index))
                key = qd_value_int(index);
        }
        item = qd_value_item(box, item, key);
        if (item.kind == QD_VALUE_UNDEFINED && qd_value_is_given(fallback))
            item = fallback;
        more = dot >= 0;
    }
    return item;
}

static qd_value join(const qd_call *call) {
    const qd_items *items = qd_value_iterate(call->box, call->self);
    qd_view glue = call->at[0].kind == QD_VALUE_ABSENT ? QD_VIEW("") : printed(call, call->at[0]);
    qd_text text = {0};
    for (size_t i = 0; i < items->count; i++) {
        if (i)
            qd_sandbox_add(call->box, &text, glue);
        qd_sandbox_add(call->box, &text,
                       printed(call, follow(call->box, items->at[i], call->at[1], QD_NONE)));
    }
    return qd_value_string(qd_text_view(&text));
}

static qd_value sum(const qd_call *call) {
    const qd_items *items = qd_value_iterate(call->box, call->self);
    qd_value total = call->at[1].kind == QD_VALUE_ABSENT ? qd_value_int(0) : call->at[1];
    for (size_t i = 0; i < items->count; i++) {
        qd_sandbox_step(call->box, 1);
        total = qd_value_calculate(call->box, QD_VIEW("+"), total,
                                   follow(call->box, items->at[i], call->at[0], QD_NONE));
        if (total.kind == QD_VALUE_FLOAT) /* Python 3.12 changed how it rounds */
            qd_sandbox_refuse(call->box, "the filter `sum` on floats");
    }
    return total;
}

static const qd_items *sort_keys(qd_sandbox *box, const qd_items *items, qd_value case_sensitive,
                                 qd_value path) {
    if (path.kind == QD_VALUE_STRING && qd_string_find(box, path.text, QD_VIEW(",")) >= 0)
        qd_sandbox_refuse(box, "sorting by several attributes");
    qd_items *keys = qd_value_new(box, QD_VALUE_LIST).items;
    for (size_t i = 0; i < items->count; i++) {
        qd_value key = follow(box, items->at[i], path, QD_NONE);
        if (key.kind == QD_VALUE_STRING && !qd_value_truth(case_sensitive))
            key.text = qd_string_recase(box, key.text, QD_LOWER_CASE);
        qd_items_add(box, keys, key);
    }
    return keys;
}

static bool is_reversed(qd_sandbox *box, qd_value reverse) {
    return reverse.kind != QD_VALUE_ABSENT && qd_value_need_int(box, reverse) != 0;
}

static qd_value sort(const qd_call *call) {
    const qd_items *items = qd_value_iterate(call->box, call->self);
    return qd_items_sort(call->box, items, sort_keys(call->box, items, call->at[1], call->at[2]),
                         is_reversed(call->box, call->at[0]));
}

static qd_value sort_dict(const qd_call *call) {
    if (call->self.kind != QD_VALUE_DICT)
        qd_value_reject(call->box, call->self, "`dictsort`");
    int by = call->at[1].kind == QD_VALUE_ABSENT
                 ? 0
                 : qd_string_among(qd_value_need_string(call->box, call->at[1]), "key value");
    if (by < 0)
        qd_sandbox_fail(call->box, "`dictsort` sorts by \"key\" or \"value\"");
    const qd_items *items = pairs(call).items;
    return qd_items_sort(call->box, items,
                         sort_keys(call->box, items, call->at[0], qd_value_int(by)),
                         is_reversed(call->box, call->at[2]));
}

static qd_value extreme(const qd_call *call) {
    const qd_items *items = qd_value_iterate(call->box, call->self);
    const qd_items *keys = sort_keys(call->box, items, call->at[0], call->at[1]);
    size_t best = 0;
    for (size_t i = 1; i < keys->count; i++) {
        int order = qd_value_order(call->box, keys->at[i], keys->at[best]);
        if (call->variant == QD_LEFT ? order < 0 : order > 0)
            best = i;
    }
    return items->count ? items->at[best] : qd_value_undefined(QD_VIEW("[index]"));
}

static qd_value unique(const qd_call *call) {
    const qd_items *items = qd_value_iterate(call->box, call->self);
    const qd_items *keys = sort_keys(call->box, items, call->at[0], call->at[1]);
    qd_value result = qd_value_new(call->box, QD_VALUE_GENERATOR);
    qd_items seen = {0};
    for (size_t i = 0; i < items->count; i++) {
        if (!qd_dict_find(call->box, &seen, keys->at[i]))
            qd_items_add(call->box, result.items, items->at[i]);
        qd_dict_set(call->box, &seen, keys->at[i], QD_NONE);
    }
    return result;
}

/* Calls what the argument at `place` names, with the arguments that follow it. */
static qd_value call_named(const qd_call *call, const qd_builtin *table, const char *noun,
                           size_t place, qd_value item) {
    qd_arguments rest = *call->arguments;
    qd_view name = qd_value_need_string(call->box, rest.positional.at[place]);
    rest.positional.at += place + 1;
    rest.positional.count -= place + 1;
    return qd_builtin_call(call->box, table, noun, name, item, &rest);
}

/* `map` and `select` take anything false for an empty list. */
static const qd_items *items_if_any(const qd_call *call) {
    return qd_value_truth(call->self) ? qd_value_iterate(call->box, call->self)
                                      : qd_value_new(call->box, QD_VALUE_LIST).items;
}

static qd_value map(const qd_call *call) {
    const qd_items *items = items_if_any(call), *named = &call->arguments->named;
    qd_value path = qd_dict_get(call->box, named, QD_VIEW("attribute"));
    qd_value fallback = qd_dict_get(call->box, named, QD_VIEW("default"));
    bool by_filter = call->arguments->positional.count > 0;
    if (!by_filter && (path.kind == QD_VALUE_ABSENT ||
                       named->count != (fallback.kind == QD_VALUE_ABSENT ? 2 : 4)))
        qd_sandbox_fail(call->box, "`map` takes a filter's name, or `attribute` and `default`");
    qd_value result = qd_value_new(call->box, QD_VALUE_GENERATOR);
    for (size_t i = 0; i < items->count; i++)
        qd_items_add(call->box, result.items,
                     by_filter ? call_named(call, qd_filters, "filter", 0, items->at[i])
                               : follow(call->box, items->at[i], path, fallback));
    return result;
}

static qd_value select_items(const qd_call *call) {
    const qd_items *items = items_if_any(call), *given = &call->arguments->positional;
    size_t test = call->variant & BY_ATTRIBUTE ? 1 : 0;
    if (given->count < test)
        qd_sandbox_fail(call->box, "`selectattr` and `rejectattr` need an attribute's name");
    qd_value result = qd_value_new(call->box, QD_VALUE_GENERATOR);
    for (size_t i = 0; i < items->count; i++) {
        qd_sandbox_step(call->box, 1);
        qd_value verdict = follow(call->box, items->at[i], test ? given->at[0] : QD_NONE, QD_NONE);
        if (given->count > test)
            verdict = call_named(call, qd_predicates, "test", test, verdict);
        if (qd_value_truth(verdict) != (call->variant & REJECTS))
            qd_items_add(call->box, result.items, items->at[i]);
    }
    return result;
}

const qd_builtin qd_filters[] = {
    {"trim", trim, "chars"},
    {"length count", length, ""},
    {"tojson", to_json, "ensure_ascii indent separators sort_keys"},
    {"default d", or_default, "default_value boolean"},
    {"string", to_string, "", 0, QD_VALUE_STRING},
    {"safe", to_string, "", 0, QD_VALUE_MARKUP},
    {"lower", recase, "", 0, QD_LOWER_CASE},
    {"upper", recase, "", 0, QD_UPPER_CASE},
    {"capitalize", recase, "", 0, QD_CAPITALIZED},
    {"replace", replace, "old new count", 2},
    {"indent", indent, "width first blank"},
    {"int", to_int, "default"},
    {"float", to_float, ""},
    {"abs", absolute, ""},
    {"list", to_list, ""},
    {"first", end_item, "", 0, QD_LEFT},
    {"last", end_item, "", 0, QD_RIGHT},
    {"reverse", reverse, ""},
    {"items", pairs, ""},
    {"join", join, "d attribute"},
    {"sum", sum, "attribute start"},
    {"sort", sort, "reverse case_sensitive attribute"},
    {"dictsort", sort_dict, "case_sensitive by reverse"},
    {"min", extreme, "case_sensitive attribute", 0, QD_LEFT},
    {"max", extreme, "case_sensitive attribute", 0, QD_RIGHT},
    {"unique", unique, "case_sensitive attribute"},
    {"map", map},
    {"select", select_items},
    {"reject", select_items, NULL, 0, REJECTS},
    {"selectattr", select_items, NULL, 0, BY_ATTRIBUTE},
    {"rejectattr", select_items, NULL, 0, BY_ATTRIBUTE | REJECTS},
    {NULL},
};

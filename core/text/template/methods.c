/* The methods of Python's strings and dicts. */
#include "core/text/template/builtins.h"
#include "core/text/template/print.h"

enum { KEYS, VALUES };

static int64_t count_or_all(const qd_call *call, int parameter) {
    qd_value count = call->at[parameter];
    return count.kind == QD_VALUE_ABSENT ? -1 : qd_value_need_int(call->box, count);
}

static qd_value strip(const qd_call *call) {
    bool given = qd_value_is_given(call->at[0]);
    qd_view characters = given ? qd_value_need_string(call->box, call->at[0]) : QD_VIEW("");
    return qd_value_string(qd_string_strip(call->box, call->self.text, given ? &characters : NULL,
                                           (qd_sides)call->variant));
}

static qd_value recase(const qd_call *call) {
    return qd_value_string(
        qd_string_recase(call->box, call->self.text, (qd_letter_case)call->variant));
}

static bool has_affix(const qd_call *call, qd_value affix) {
    qd_view text = call->self.text, part = qd_value_need_string(call->box, affix);
    qd_sandbox_scan(call->box, part);
    if (call->variant == QD_RIGHT && part.size <= text.size)
        text = qd_view_from(text, text.size - part.size);
    return qd_view_starts(text, part);
}

static qd_value has_any_affix(const qd_call *call) {
    qd_value affixes = call->at[0];
    if (affixes.kind != QD_VALUE_TUPLE)
        return qd_value_bool(has_affix(call, affixes));
    for (size_t i = 0; i < affixes.items->count; i++)
        if (has_affix(call, affixes.items->at[i]))
            return qd_value_bool(true);
    return qd_value_bool(false);
}

static qd_value remove_affix(const qd_call *call) {
    qd_view text = call->self.text;
    size_t size = has_affix(call, call->at[0]) ? call->at[0].text.size : 0;
    return qd_value_string(call->variant == QD_LEFT ? qd_view_from(text, size)
                                                    : qd_view_cut(text, 0, text.size - size));
}

static qd_value replace(const qd_call *call) {
    qd_view old = qd_value_need_string(call->box, call->at[0]);
    qd_view replacement = qd_value_need_string(call->box, call->at[1]);
    return qd_value_string(
        qd_string_replace(call->box, call->self.text, old, replacement, count_or_all(call, 2)));
}

static qd_value split_words(qd_sandbox *box, qd_view rest, int64_t limit) {
    qd_value words = qd_value_new(box, QD_VALUE_LIST);
    while ((rest = qd_string_strip(box, rest, NULL, QD_LEFT)).size) {
        bool is_last = (int64_t)words.items->count == limit;
        size_t size = is_last ? rest.size : 0;
        for (qd_view ahead = qd_view_from(rest, size);
             ahead.size && !qd_character_is_space(qd_string_take(&ahead));)
            size = rest.size - ahead.size;
        qd_sandbox_step(box, size);
        qd_items_add(box, words.items, qd_value_string(qd_view_cut(rest, 0, size)));
        rest = qd_view_from(rest, size);
    }
    return words;
}

static qd_value split_at(qd_sandbox *box, qd_view rest, qd_view separator, int64_t limit) {
    if (!separator.size)
        qd_sandbox_fail(box, "the separator is empty");
    qd_value parts = qd_value_new(box, QD_VALUE_LIST);
    int64_t at;
    while ((int64_t)parts.items->count != limit &&
           (at = qd_string_find(box, rest, separator)) >= 0) {
        qd_items_add(box, parts.items, qd_value_string(qd_view_cut(rest, 0, at)));
        rest = qd_view_from(rest, at + separator.size);
    }
    qd_items_add(box, parts.items, qd_value_string(rest));
    return parts;
}

static qd_value split(const qd_call *call) {
    if (!qd_value_is_given(call->at[0]))
        return split_words(call->box, call->self.text, count_or_all(call, 1));
    qd_view separator = qd_value_need_string(call->box, call->at[0]);
    return split_at(call->box, call->self.text, separator, count_or_all(call, 1));
}

static qd_value split_lines(const qd_call *call) {
    qd_value lines = qd_value_new(call->box, QD_VALUE_LIST);
    for (qd_view rest = call->self.text; rest.size;)
        qd_items_add(call->box, lines.items,
                     qd_value_string(qd_string_take_line(call->box, &rest)));
    return lines;
}

static qd_value count(const qd_call *call) {
    qd_view part = qd_value_need_string(call->box, call->at[0]);
    if (!part.size)
        return qd_value_int(qd_string_length(call->box, call->self.text) + 1);
    return qd_value_int((int64_t)split_at(call->box, call->self.text, part, -1).items->count - 1);
}

static qd_value find(const qd_call *call) {
    qd_view text = call->self.text;
    int64_t at = qd_string_find(call->box, text, qd_value_need_string(call->box, call->at[0]));
    return qd_value_int(at < 0 ? -1 : qd_string_length(call->box, qd_view_cut(text, 0, at)));
}

static qd_value join(const qd_call *call) {
    const qd_items *items = qd_value_iterate(call->box, call->at[0]);
    qd_text text = {0};
    for (size_t i = 0; i < items->count; i++) {
        if (i)
            qd_sandbox_add(call->box, &text, call->self.text);
        qd_sandbox_add(call->box, &text, qd_value_need_string(call->box, items->at[i]));
    }
    return qd_value_string(qd_text_view(&text));
}

static qd_value format(const qd_call *call) {
    const qd_items *values = &call->arguments->positional;
    qd_text text = {0};
    size_t used = 0;
    for (qd_view rest = call->self.text; rest.size;) {
        int32_t point = qd_string_take(&rest);
        int32_t next = (point == '{' || point == '}') && rest.size ? qd_string_take(&rest) : -1;
        if (point == '{' && next == '}' && used < values->count)
            qd_sandbox_add(call->box, &text, qd_value_print(call->box, values->at[used++]));
        else if ((point != '{' && point != '}') || next == point)
            qd_string_add_character(call->box, &text, point);
        else
            qd_sandbox_refuse(call->box, "`format` with anything but one {} for each value");
    }
    return qd_value_string(qd_text_view(&text));
}

const qd_builtin qd_string_methods[] = {
    {"strip", strip, "-", 0, QD_BOTH_SIDES},
    {"lstrip", strip, "-", 0, QD_LEFT},
    {"rstrip", strip, "-", 0, QD_RIGHT},
    {"startswith", has_any_affix, "-", 1, QD_LEFT},
    {"endswith", has_any_affix, "-", 1, QD_RIGHT},
    {"removeprefix", remove_affix, "-", 1, QD_LEFT},
    {"removesuffix", remove_affix, "-", 1, QD_RIGHT},
    {"lower", recase, "", 0, QD_LOWER_CASE},
    {"upper", recase, "", 0, QD_UPPER_CASE},
    {"capitalize", recase, "", 0, QD_CAPITALIZED},
    {"replace", replace, "- - -", 2},
    {"split", split, "sep maxsplit"},
    {"splitlines", split_lines, ""},
    {"count", count, "-", 1},
    {"find", find, "-", 1},
    {"join", join, "-", 1},
    {"format", format},
    {NULL},
};

static qd_value get(const qd_call *call) {
    const qd_value *found = qd_dict_find(call->box, call->self.items, call->at[0]);
    return found ? *found : call->at[1].kind == QD_VALUE_ABSENT ? QD_NONE : call->at[1];
}

static qd_value view_items(const qd_call *call) {
    return qd_dict_pairs(call->box, call->self.items, QD_VALUE_DICT_VIEW);
}

static qd_value view_half(const qd_call *call) {
    qd_value view = qd_value_new(call->box, QD_VALUE_DICT_VIEW);
    for (size_t i = call->variant == VALUES; i < call->self.items->count; i += 2)
        qd_items_add(call->box, view.items, call->self.items->at[i]);
    return view;
}

const qd_builtin qd_dict_methods[] = {
    {"get", get, "- -", 1},
    {"items", view_items, ""},
    {"keys", view_half, "", 0, KEYS},
    {"values", view_half, "", 0, VALUES},
    {NULL},
};

#include "core/text/template/lookup.h"

/* Every attribute that Python gives a type, implemented or not, since each one counts as defined
 * and hides a key of the same name. The sandbox makes those that change a value undefined. */
static const struct {
    const char *methods, *changing;
} attributes[QD_VALUE_DICT + 1] = {
    [QD_VALUE_STRING] = {"capitalize casefold center count encode endswith expandtabs find format "
                         "format_map index isalnum isalpha isascii isdecimal isdigit isidentifier "
                         "islower isnumeric isprintable isspace istitle isupper join ljust lower "
                         "lstrip maketrans partition removeprefix removesuffix replace rfind "
                         "rindex rjust rpartition rsplit rstrip split splitlines startswith strip "
                         "swapcase title translate upper zfill",
                         ""},
    [QD_VALUE_LIST] = {"copy count index", "append clear extend insert pop remove reverse sort"},
    [QD_VALUE_TUPLE] = {"count index", ""},
    [QD_VALUE_DICT] = {"copy fromkeys get items keys values",
                       "clear pop popitem setdefault update"},
};

#define NUMBER_ATTRIBUTES                                                                          \
    "as_integer_ratio bit_count bit_length conjugate denominator from_bytes fromhex hex imag "     \
    "is_integer numerator real to_bytes"

qd_value qd_value_attribute(qd_sandbox *box, qd_value value, qd_view name) {
    if (value.kind == QD_VALUE_UNDEFINED)
        qd_value_reject(box, value, "an attribute");
    bool has_keys = value.kind == QD_VALUE_DICT || value.kind == QD_VALUE_NAMESPACE;
    if (qd_view_starts(name, qd_view_of(value.kind == QD_VALUE_NAMESPACE ? "_" : "__")) ||
        (qd_value_is_number(value) && qd_string_among(name, NUMBER_ATTRIBUTES) >= 0))
        qd_sandbox_refuse(box, "the attribute `%.*s`", QD_SHOWN(name));
    if (value.kind > QD_VALUE_STRING && !has_keys && !qd_value_is_array(value))
        qd_value_reject(box, value, "an attribute");
    if (value.kind <= QD_VALUE_DICT && attributes[value.kind].methods) {
        qd_sandbox_step(box, strlen(attributes[value.kind].methods) / 16);
        if (qd_string_among(name, attributes[value.kind].methods) >= 0)
            return qd_value_pair(box, QD_VALUE_METHOD, value, qd_value_string(name));
        if (qd_string_among(name, attributes[value.kind].changing) >= 0)
            return qd_value_undefined(name);
    }
    const qd_value *found = has_keys ? qd_dict_find(box, value.items, qd_value_string(name)) : NULL;
    return found ? *found : qd_value_undefined(name);
}

static qd_value cut(qd_sandbox *box, qd_view text, int64_t start, int64_t count) {
    text = qd_view_from(text, qd_string_offset(box, text, start));
    return qd_value_string(qd_view_cut(text, 0, qd_string_offset(box, text, count)));
}

static bool is_indexed(qd_value value) {
    return value.kind == QD_VALUE_STRING || value.kind == QD_VALUE_RANGE ||
           qd_value_is_array(value);
}

qd_value qd_value_item(qd_sandbox *box, qd_value value, qd_value key) {
    if (value.kind == QD_VALUE_UNDEFINED || value.kind == QD_VALUE_MARKUP)
        qd_value_reject(box, value, "indexing");
    if (key.kind == QD_VALUE_MARKUP)
        qd_value_reject(box, key, "a key");
    if (value.kind == QD_VALUE_DICT) {
        const qd_value *found = qd_dict_find(box, value.items, key);
        if (found)
            return *found;
    }
    if (key.kind == QD_VALUE_STRING)
        return qd_value_attribute(box, value, key.text);
    if (is_indexed(value) && qd_value_is_whole(key)) {
        int64_t length = qd_value_length(box, value);
        int64_t index = key.integer < 0 ? key.integer + length : key.integer;
        if (index >= 0 && index < length)
            return value.kind == QD_VALUE_STRING ? cut(box, value.text, index, 1)
                                                 : value.items->at[index];
    }
    return qd_value_undefined(QD_VIEW("[index]"));
}

/* Going backwards, -1 is the place before the first item. */
static int64_t place(qd_sandbox *box, qd_value bound, int64_t length, bool backwards, bool starts) {
    int64_t lowest = -(int64_t)backwards, highest = length + lowest;
    if (!qd_value_is_given(bound))
        return starts == backwards ? highest : lowest;
    int64_t index = qd_value_need_int(box, bound);
    index += index < 0 ? length : 0;
    return index < lowest ? lowest : index > highest ? highest : index;
}

qd_value qd_value_slice(qd_sandbox *box, qd_value value, qd_value start, qd_value stop,
                        qd_value step) {
    if (!is_indexed(value))
        qd_value_reject(box, value, "slicing");
    int64_t stride = qd_value_is_given(step) ? qd_value_need_int(box, step) : 1;
    if (!stride)
        qd_sandbox_fail(box, "a slice has a step of 0");
    int64_t length = qd_value_length(box, value);
    int64_t at = place(box, start, length, stride < 0, true);
    int64_t end = place(box, stop, length, stride < 0, false);
    bool is_string = value.kind == QD_VALUE_STRING;
    if (is_string && stride == 1)
        return cut(box, value.text, at, end - at);

    const qd_items *items = qd_value_iterate(box, value);
    qd_value result = is_string ? value : qd_value_new(box, value.kind);
    qd_text text = {0};
    while (stride < 0 ? at > end : at < end) {
        if (is_string)
            qd_sandbox_add(box, &text, items->at[at].text);
        else
            qd_items_add(box, result.items, items->at[at]);
        if (__builtin_add_overflow(at, stride, &at))
            break;
    }
    return is_string ? qd_value_string(qd_text_view(&text)) : result;
}

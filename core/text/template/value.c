#include "core/text/template/value.h"

static const char *const kind_names[] = {
    [QD_VALUE_ABSENT] = "a missing argument",
    [QD_VALUE_UNDEFINED] = "an undefined value",
    [QD_VALUE_NONE] = "none",
    [QD_VALUE_BOOL] = "a boolean",
    [QD_VALUE_INT] = "an integer",
    [QD_VALUE_FLOAT] = "a float",
    [QD_VALUE_STRING] = "a string",
    [QD_VALUE_MARKUP] = "a string marked `safe`",
    [QD_VALUE_LIST] = "a list",
    [QD_VALUE_TUPLE] = "a tuple",
    [QD_VALUE_RANGE] = "a range",
    [QD_VALUE_DICT_VIEW] = "a view of a dict",
    [QD_VALUE_GENERATOR] = "a generator",
    [QD_VALUE_DICT] = "a dict",
    [QD_VALUE_NAMESPACE] = "a namespace",
    [QD_VALUE_LOOP] = "`loop`",
    [QD_VALUE_MACRO] = "a macro",
    [QD_VALUE_FUNCTION] = "a function",
    [QD_VALUE_METHOD] = "a method",
};

qd_value qd_value_new(qd_sandbox *box, qd_value_kind kind) {
    return (qd_value){kind, .items = qd_sandbox_alloc(box, sizeof(qd_items))};
}

qd_value qd_value_pair(qd_sandbox *box, qd_value_kind kind, qd_value first, qd_value second) {
    qd_value pair = qd_value_new(box, kind);
    qd_items_add(box, pair.items, first);
    qd_items_add(box, pair.items, second);
    return pair;
}

void qd_items_add(qd_sandbox *box, qd_items *items, qd_value item) {
    qd_sandbox_step(box, 1);
    items->at = qd_sandbox_grow(box, items->at, &items->capacity, items->count + 1, sizeof item);
    items->at[items->count++] = item;
}

static qd_value checked_string(qd_sandbox *box, qd_view text) {
    if (qd_view_valid(text) != text.size)
        qd_sandbox_fail(box, "a message is not valid UTF-8");
    return qd_value_string(text);
}

qd_value qd_value_from_json(qd_sandbox *box, const json_t *json) {
    if (json_is_string(json))
        return checked_string(box, (qd_view){json_string_value(json), json_string_length(json)});
    if (json_is_integer(json))
        return qd_value_int(json_integer_value(json));
    if (json_is_real(json))
        return qd_value_float(json_real_value(json));
    if (json_is_boolean(json))
        return qd_value_bool(json_is_true(json));
    if (!json || json_is_null(json))
        return QD_NONE;
    qd_sandbox_enter(box);
    qd_value value = qd_value_new(box, json_is_array(json) ? QD_VALUE_LIST : QD_VALUE_DICT);
    for (size_t i = 0; i < json_array_size(json); i++)
        qd_items_add(box, value.items, qd_value_from_json(box, json_array_get(json, i)));
    const char *key;
    json_t *member;
    json_object_foreach ((json_t *)json, key, member) {
        qd_items_add(box, value.items, checked_string(box, qd_view_of(key)));
        qd_items_add(box, value.items, qd_value_from_json(box, member));
    }
    qd_sandbox_leave(box);
    return value;
}

qd_value *qd_dict_find(qd_sandbox *box, const qd_items *dict, qd_value key) {
    if (key.kind > QD_VALUE_STRING)
        qd_value_reject(box, key, "a key");
    for (size_t i = 0; i < dict->count; i += 2)
        if (qd_value_equal(box, dict->at[i], key))
            return &dict->at[i + 1];
    return NULL;
}

qd_value qd_dict_get(qd_sandbox *box, const qd_items *dict, qd_view name) {
    const qd_value *found = qd_dict_find(box, dict, qd_value_string(name));
    return found ? *found : (qd_value){QD_VALUE_ABSENT};
}

void qd_dict_set(qd_sandbox *box, qd_items *dict, qd_value key, qd_value value) {
    qd_value *found = qd_dict_find(box, dict, key);
    if (found) {
        *found = value;
        return;
    }
    qd_items_add(box, dict, key);
    qd_items_add(box, dict, value);
}

qd_value qd_dict_pairs(qd_sandbox *box, const qd_items *dict, qd_value_kind kind) {
    qd_value pairs = qd_value_new(box, kind);
    for (size_t i = 0; i < dict->count; i += 2)
        qd_items_add(box, pairs.items,
                     qd_value_pair(box, QD_VALUE_TUPLE, dict->at[i], dict->at[i + 1]));
    return pairs;
}

void qd_value_reject(qd_sandbox *box, qd_value value, const char *purpose) {
    if (value.kind == QD_VALUE_UNDEFINED)
        qd_sandbox_fail(box, "`%.*s` is undefined, and is needed for %s", QD_SHOWN(value.text),
                        purpose);
    if (value.kind > QD_VALUE_STRING && value.kind != QD_VALUE_LIST && value.kind != QD_VALUE_DICT)
        qd_sandbox_refuse(box, "using %s for %s", kind_names[value.kind], purpose);
    qd_sandbox_fail(box, "%s cannot be used for %s", kind_names[value.kind], purpose);
}

int64_t qd_value_need_int(qd_sandbox *box, qd_value value) {
    if (!qd_value_is_whole(value))
        qd_value_reject(box, value, "an integer");
    return value.integer;
}

double qd_value_need_real(qd_sandbox *box, qd_value value) {
    if (value.kind == QD_VALUE_FLOAT)
        return value.real;
    if (!qd_value_is_whole(value))
        qd_value_reject(box, value, "a number");
    if (value.integer > INT64_C(1) << 53 || value.integer < -(INT64_C(1) << 53))
        qd_sandbox_refuse(box, "an integer beyond 2^53 among floats");
    return (double)value.integer;
}

qd_view qd_value_need_string(qd_sandbox *box, qd_value value) {
    if (value.kind != QD_VALUE_STRING)
        qd_value_reject(box, value, "a string");
    return value.text;
}

bool qd_value_truth(qd_value value) {
    switch (value.kind) {
    case QD_VALUE_ABSENT:
    case QD_VALUE_UNDEFINED:
    case QD_VALUE_NONE:
        return false;
    case QD_VALUE_BOOL:
    case QD_VALUE_INT:
        return value.integer != 0;
    case QD_VALUE_FLOAT:
        return value.real != 0;
    case QD_VALUE_STRING:
    case QD_VALUE_MARKUP:
        return value.text.size != 0;
    case QD_VALUE_LIST:
    case QD_VALUE_TUPLE:
    case QD_VALUE_RANGE:
    case QD_VALUE_DICT_VIEW:
    case QD_VALUE_DICT:
        return value.items->count != 0;
    default:
        return true;
    }
}

/* The first place where the two differ, or where the shorter one ends. */
static size_t first_difference(qd_sandbox *box, const qd_items *a, const qd_items *b) {
    size_t i = 0;
    while (i < a->count && i < b->count && qd_value_equal(box, a->at[i], b->at[i]))
        i++;
    return i;
}

static bool dicts_equal(qd_sandbox *box, const qd_items *a, const qd_items *b) {
    for (size_t i = 0; i < a->count; i += 2) {
        const qd_value *other = qd_dict_find(box, b, a->at[i]);
        if (!other || !qd_value_equal(box, a->at[i + 1], *other))
            return false;
    }
    return true;
}

bool qd_value_equal(qd_sandbox *box, qd_value a, qd_value b) {
    qd_sandbox_step(box, 1);
    if (a.kind == QD_VALUE_MARKUP || b.kind == QD_VALUE_MARKUP)
        qd_sandbox_refuse(box, "comparing %s", kind_names[QD_VALUE_MARKUP]);
    if (qd_value_is_number(a) && qd_value_is_number(b))
        return qd_value_order(box, a, b) == 0;
    if (a.kind != b.kind || a.kind <= QD_VALUE_NONE)
        return a.kind == b.kind;
    if (a.kind == QD_VALUE_STRING)
        return a.text.size == b.text.size && qd_value_order(box, a, b) == 0;
    if (!qd_value_is_array(a) && a.kind != QD_VALUE_DICT)
        qd_sandbox_refuse(box, "comparing %s", kind_names[a.kind]);
    qd_sandbox_enter(box);
    bool equal =
        a.items->count == b.items->count &&
        (a.kind == QD_VALUE_DICT ? dicts_equal(box, a.items, b.items)
                                 : first_difference(box, a.items, b.items) == a.items->count);
    qd_sandbox_leave(box);
    return equal;
}

#define SIGN(a, b) (((a) > (b)) - ((a) < (b)))

int qd_value_order(qd_sandbox *box, qd_value a, qd_value b) {
    if (qd_value_is_whole(a) && qd_value_is_whole(b))
        return SIGN(a.integer, b.integer);
    if (qd_value_is_number(a))
        return SIGN(qd_value_need_real(box, a), qd_value_need_real(box, b));
    if (a.kind != QD_VALUE_STRING && !qd_value_is_array(a))
        qd_value_reject(box, a, "ordering");
    if (a.kind != b.kind)
        qd_value_reject(box, b, "ordering against another type");
    if (a.kind == QD_VALUE_STRING) {
        qd_view shorter = a.text.size < b.text.size ? a.text : b.text;
        qd_sandbox_scan(box, shorter);
        int order = memcmp(a.text.bytes, b.text.bytes, shorter.size);
        return order ? order : SIGN(a.text.size, b.text.size);
    }
    qd_sandbox_enter(box);
    size_t i = first_difference(box, a.items, b.items);
    int order = i < a.items->count && i < b.items->count
                    ? qd_value_order(box, a.items->at[i], b.items->at[i])
                    : SIGN(a.items->count, b.items->count);
    qd_sandbox_leave(box);
    return order;
}

static bool holds_items(qd_value value) {
    return value.kind >= QD_VALUE_LIST && value.kind <= QD_VALUE_DICT_VIEW;
}

int64_t qd_value_length(qd_sandbox *box, qd_value value) {
    if (value.kind == QD_VALUE_UNDEFINED)
        return 0;
    if (value.kind == QD_VALUE_STRING)
        return qd_string_length(box, value.text);
    if (value.kind == QD_VALUE_DICT)
        return (int64_t)value.items->count / 2;
    if (!holds_items(value))
        qd_value_reject(box, value, "a length");
    return (int64_t)value.items->count;
}

const qd_items *qd_value_iterate(qd_sandbox *box, qd_value value) {
    if (holds_items(value))
        return value.items;
    if (value.kind == QD_VALUE_GENERATOR) {
        if (value.items->spent)
            qd_sandbox_refuse(box, "reading a generator twice");
        value.items->spent = true;
        return value.items;
    }
    qd_items *items = qd_value_new(box, QD_VALUE_LIST).items;
    if (value.kind == QD_VALUE_DICT) {
        for (size_t i = 0; i < value.items->count; i += 2)
            qd_items_add(box, items, value.items->at[i]);
    } else if (value.kind == QD_VALUE_STRING) {
        for (qd_view rest = value.text; rest.size;) {
            size_t size = qd_string_offset(box, rest, 1);
            qd_items_add(box, items, qd_value_string(qd_view_cut(rest, 0, size)));
            rest = qd_view_from(rest, size);
        }
    } else if (value.kind != QD_VALUE_UNDEFINED) {
        qd_value_reject(box, value, "iteration");
    }
    return items;
}

/* By insertion, since a refusal may not jump out of qsort, and the lists are short. */
qd_value qd_items_sort(qd_sandbox *box, const qd_items *items, const qd_items *keys, bool reverse) {
    size_t *order = qd_sandbox_alloc(box, keys->count * sizeof *order);
    for (size_t i = 0; i < keys->count; i++) {
        size_t to = i;
        for (; to > 0; to--) {
            qd_sandbox_step(box, 1);
            int sign = qd_value_order(box, keys->at[order[to - 1]], keys->at[i]);
            if (reverse ? sign >= 0 : sign <= 0)
                break;
            order[to] = order[to - 1];
        }
        order[to] = i;
    }
    qd_value sorted = qd_value_new(box, QD_VALUE_LIST);
    for (size_t i = 0; i < keys->count; i++)
        qd_items_add(box, sorted.items, items->at[order[i]]);
    return sorted;
}

/* Python's values, as far as templates see them. JSON's would not do: a tuple, a generator and an
 * undefined name each print, compare and test in a way of their own. Only a namespace changes. */
#pragma once

#include "core/text/template/strings.h"

typedef enum {
    QD_VALUE_ABSENT, /* an argument that was not given, or a key that is not there */
    QD_VALUE_UNDEFINED,
    QD_VALUE_NONE,
    QD_VALUE_BOOL,
    QD_VALUE_INT,
    QD_VALUE_FLOAT,
    QD_VALUE_STRING,
    QD_VALUE_MARKUP, /* from the filter `safe`; it can only be printed and added to */
    QD_VALUE_LIST,
    QD_VALUE_TUPLE,
    QD_VALUE_RANGE,
    QD_VALUE_DICT_VIEW,
    QD_VALUE_GENERATOR,
    QD_VALUE_DICT,
    QD_VALUE_NAMESPACE,
    QD_VALUE_LOOP,
    QD_VALUE_MACRO,
    QD_VALUE_FUNCTION,
    QD_VALUE_METHOD,
} qd_value_kind;

typedef struct qd_items qd_items;

typedef struct {
    qd_value_kind kind;
    union {
        int64_t integer; /* also a bool */
        double real;
        qd_view text;    /* also the name of a function, or of what is undefined */
        qd_items *items; /* a dict's or namespace's are key, value, ...; a method's: self, name */
        struct qd_loop *loop;
        const struct qd_node *macro;
    };
} qd_value;

struct qd_items {
    qd_value *at;
    size_t count, capacity;
    bool spent; /* a generator runs once */
};

#define QD_NONE ((qd_value){QD_VALUE_NONE})

static inline qd_value qd_value_undefined(qd_view name) {
    return (qd_value){QD_VALUE_UNDEFINED, .text = name};
}

static inline qd_value qd_value_bool(bool truth) {
    return (qd_value){QD_VALUE_BOOL, .integer = truth};
}

static inline qd_value qd_value_int(int64_t integer) {
    return (qd_value){QD_VALUE_INT, .integer = integer};
}

static inline qd_value qd_value_float(double real) {
    return (qd_value){QD_VALUE_FLOAT, .real = real};
}

static inline qd_value qd_value_string(qd_view text) {
    return (qd_value){QD_VALUE_STRING, .text = text};
}

static inline bool qd_value_is_whole(qd_value value) {
    return value.kind == QD_VALUE_BOOL || value.kind == QD_VALUE_INT;
}

static inline bool qd_value_is_number(qd_value value) {
    return qd_value_is_whole(value) || value.kind == QD_VALUE_FLOAT;
}

/* A list or a tuple. */
static inline bool qd_value_is_array(qd_value value) {
    return value.kind == QD_VALUE_LIST || value.kind == QD_VALUE_TUPLE;
}

/* Whether an optional argument was given, and is not None. */
static inline bool qd_value_is_given(qd_value value) {
    return value.kind != QD_VALUE_ABSENT && value.kind != QD_VALUE_NONE;
}

/* An empty container. */
qd_value qd_value_new(qd_sandbox *box, qd_value_kind kind);
qd_value qd_value_pair(qd_sandbox *box, qd_value_kind kind, qd_value first, qd_value second);
/* Borrows the strings of `json`. NULL is None. */
qd_value qd_value_from_json(qd_sandbox *box, const json_t *json);
void qd_items_add(qd_sandbox *box, qd_items *items, qd_value item);

/* The value under `key`, or NULL. */
qd_value *qd_dict_find(qd_sandbox *box, const qd_items *dict, qd_value key);
qd_value qd_dict_get(qd_sandbox *box, const qd_items *dict, qd_view name);
void qd_dict_set(qd_sandbox *box, qd_items *dict, qd_value key, qd_value value);
/* Its (key, value) tuples, in a container of that kind. */
qd_value qd_dict_pairs(qd_sandbox *box, const qd_items *dict, qd_value_kind kind);

/* Stops because `value` cannot be used for `purpose`, such as "indexing". */
_Noreturn void qd_value_reject(qd_sandbox *box, qd_value value, const char *purpose);
/* These stop at a value of another type. */
int64_t qd_value_need_int(qd_sandbox *box, qd_value value);
double qd_value_need_real(qd_sandbox *box, qd_value value);
qd_view qd_value_need_string(qd_sandbox *box, qd_value value);

bool qd_value_truth(qd_value value);
bool qd_value_equal(qd_sandbox *box, qd_value a, qd_value b);
/* Negative, zero or positive. */
int qd_value_order(qd_sandbox *box, qd_value a, qd_value b);
int64_t qd_value_length(qd_sandbox *box, qd_value value);
/* What a loop over the value would see. */
const qd_items *qd_value_iterate(qd_sandbox *box, qd_value value);
/* A new list of `items` in the order of `keys`, of which there is one each. It is stable. */
qd_value qd_items_sort(qd_sandbox *box, const qd_items *items, const qd_items *keys, bool reverse);

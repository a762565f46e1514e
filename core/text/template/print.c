#include "core/text/template/print.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

enum { STEPS_PER_FORMAT = 16 };

typedef struct {
    qd_sandbox *box;
    const qd_json_style *json; /* NULL: Python's repr */
    qd_text text;
    int level;
} printer;

static void put(printer *p, const char *text) {
    qd_sandbox_add(p->box, &p->text, qd_view_of(text));
}

QD_PRINTF(2, 3) static void put_format(printer *p, const char *format, ...) {
    char text[48];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    qd_sandbox_step(p->box, STEPS_PER_FORMAT);
    put(p, text);
}

/* The fewest digits that read back as the same number. */
static void put_float(printer *p, double real) {
    char text[32];
    int decimals = -1, binary_exponent;
    do {
        qd_sandbox_step(p->box, (size_t)4 * STEPS_PER_FORMAT);
        snprintf(text, sizeof text, "%.*e", ++decimals, real);
    } while (strtod(text, NULL) != real);
    /* Below a power of two the spacing halves, so there Python may find a shorter form. */
    if (decimals == 16 && fabs(frexp(real, &binary_exponent)) == 0.5)
        qd_sandbox_refuse(p->box, "printing the float %s", text);
    int exponent = (int)strtol(strchr(text, 'e') + 1, NULL, 10);
    if (exponent < -4 || exponent >= 16)
        put(p, text);
    else
        put_format(p, "%.*f", decimals > exponent ? decimals - exponent : 1, real);
}

static void put_json_character(printer *p, int32_t point) {
    if (point >= ' ' && (point < 0x7F || !p->json->ensure_ascii))
        qd_string_add_character(p->box, &p->text, point);
    else if (point == '\b' || point == '\f')
        put(p, point == '\b' ? "\\b" : "\\f");
    else if (point < 0x10000)
        put_format(p, "\\u%04x", point);
    else
        put_format(p, "\\u%04x\\u%04x", 0xD7C0 + (point >> 10), 0xDC00 + (point & 0x3FF));
}

static void put_python_character(printer *p, int32_t point) {
    utf8proc_category_t category = utf8proc_category(point);
    if (category == UTF8PROC_CATEGORY_CN) /* the answer depends on Python's version of Unicode */
        qd_sandbox_refuse(p->box, "quoting the unassigned character U+%04X", (unsigned)point);
    if (point == ' ' || category < UTF8PROC_CATEGORY_ZS)
        qd_string_add_character(p->box, &p->text, point);
    else
        put_format(p, point < 0x100 ? "\\x%02x" : point < 0x10000 ? "\\u%04x" : "\\U%08x", point);
}

static void put_quoted(printer *p, qd_view text) {
    bool doubled =
        p->json || (memchr(text.bytes, '\'', text.size) && !memchr(text.bytes, '"', text.size));
    const char *quote = doubled ? "\"" : "'";
    put(p, quote);
    while (text.size) {
        int32_t point = qd_string_take(&text);
        if (point == *quote || point == '\\')
            put(p, (char[]){'\\', (char)point, 0});
        else if (point == '\n' || point == '\r' || point == '\t')
            put(p, point == '\n' ? "\\n" : point == '\r' ? "\\r" : "\\t");
        else if (p->json)
            put_json_character(p, point);
        else
            put_python_character(p, point);
    }
    put(p, quote);
}

static void break_line(printer *p) {
    if (!p->json || !p->json->indent)
        return;
    put(p, "\n");
    for (int i = 0; i < p->level; i++)
        qd_sandbox_add(p->box, &p->text, *p->json->indent);
}

static void put_value(printer *p, qd_value value);

static void put_member(printer *p, const qd_items *pair) {
    const char *quote = p->json && pair->at[0].kind != QD_VALUE_STRING ? "\"" : "";
    put(p, quote);
    put_value(p, pair->at[0]);
    put(p, quote);
    qd_sandbox_add(p->box, &p->text, p->json ? p->json->after_key : QD_VIEW(": "));
    put_value(p, pair->at[1]);
}

static void put_container(printer *p, qd_value value) {
    bool is_dict = value.kind == QD_VALUE_DICT, is_tuple = !p->json && value.kind == QD_VALUE_TUPLE;
    const qd_items *items =
        is_dict ? qd_dict_pairs(p->box, value.items, QD_VALUE_LIST).items : value.items;
    if (is_dict && p->json && p->json->sort_keys)
        items = qd_items_sort(p->box, items, qd_value_iterate(p->box, value), false).items;
    put(p, is_dict ? "{" : is_tuple ? "(" : "[");
    p->level++;
    for (size_t i = 0; i < items->count; i++) {
        if (i)
            qd_sandbox_add(p->box, &p->text, p->json ? p->json->after_item : QD_VIEW(", "));
        break_line(p);
        if (is_dict)
            put_member(p, items->at[i].items);
        else
            put_value(p, items->at[i]);
    }
    p->level--;
    if (items->count)
        break_line(p);
    put(p, is_dict ? "}" : !is_tuple ? "]" : items->count == 1 ? ",)" : ")");
}

static void put_value(printer *p, qd_value value) {
    qd_sandbox_enter(p->box);
    if (value.kind == QD_VALUE_NONE)
        put(p, p->json ? "null" : "None");
    else if (value.kind == QD_VALUE_BOOL && p->json)
        put(p, value.integer ? "true" : "false");
    else if (value.kind == QD_VALUE_BOOL)
        put(p, value.integer ? "True" : "False");
    else if (value.kind == QD_VALUE_INT)
        put_format(p, "%" PRId64, value.integer);
    else if (value.kind == QD_VALUE_FLOAT)
        put_float(p, value.real);
    else if (value.kind == QD_VALUE_STRING)
        put_quoted(p, value.text);
    else if (value.kind == QD_VALUE_DICT || qd_value_is_array(value))
        put_container(p, value);
    else if (value.kind == QD_VALUE_UNDEFINED && !p->json)
        put(p, "Undefined");
    else
        qd_value_reject(p->box, value, p->json ? "JSON" : "printing");
    qd_sandbox_leave(p->box);
}

qd_view qd_value_print_json(qd_sandbox *box, qd_value value, const qd_json_style *style) {
    printer p = {box, style};
    put_value(&p, value);
    return qd_text_view(&p.text);
}

qd_view qd_value_print(qd_sandbox *box, qd_value value) {
    if (value.kind == QD_VALUE_STRING || value.kind == QD_VALUE_MARKUP)
        return value.text;
    printer p = {box};
    if (value.kind != QD_VALUE_UNDEFINED)
        put_value(&p, value);
    return qd_text_view(&p.text);
}

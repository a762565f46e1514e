#include "core/text/tokenizer/normalizer.h"

#include <utf8proc.h>

#include "core/base/memory.h"
#include "core/text/tokenizer/spec.h"

enum {
    MAX_STEPS = 8,
    MAX_INSERTED_BYTES = 4, /* one character */
    MAX_GROWTH = 16,        /* NFKC and a metaspace make U+FDFA 13 times as long */
    MAX_MARKS = 1000,       /* utf8proc sorts one character's marks in quadratic time */
};

typedef struct {
    enum { UNICODE_FORM, PREPEND, REPLACE } kind;
    utf8proc_option_t form;
    qd_view old, inserted;
    qd_text result;
} step;

struct qd_normalizer {
    json_t *specs; /* owns the steps' strings */
    step steps[MAX_STEPS];
    size_t count;
};

static bool read_step(step *out, const json_t *spec, qd_error *err) {
    static const struct {
        const char *name;
        int options;
    } forms[] = {
        {"NFC", UTF8PROC_COMPOSE},
        {"NFD", UTF8PROC_DECOMPOSE},
        {"NFKC", UTF8PROC_COMPOSE | UTF8PROC_COMPAT},
        {"NFKD", UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT},
    };
    for (size_t i = 0; i < QD_COUNT(forms); i++)
        if (qd_json_is(spec, "type", forms[i].name)) {
            *out = (step){UNICODE_FORM, forms[i].options | UTF8PROC_STABLE};
            return true;
        }
    qd_view old = qd_view_member(json_object_get(spec, "pattern"), "String");
    if (qd_json_is(spec, "type", "Prepend"))
        *out = (step){PREPEND, .inserted = qd_view_member(spec, "prepend")};
    else if (qd_json_is(spec, "type", "Replace") && old.size)
        *out = (step){REPLACE, .old = old, .inserted = qd_view_member(spec, "content")};
    else
        return qd_tokenizer_refuse(err, "normalizer", qd_json_string(spec, "type"));
    return out->inserted.size <= MAX_INSERTED_BYTES ||
           qd_tokenizer_refuse(err, "normalizer that inserts", out->inserted.bytes);
}

qd_normalizer *qd_normalizer_new(json_t *spec, qd_error *err) {
    qd_normalizer *normalizer = QD_NEW(qd_normalizer, 1);
    normalizer->specs = qd_tokenizer_steps(spec, "normalizers");
    size_t count = json_array_size(normalizer->specs);
    bool ok = count <= MAX_STEPS || qd_tokenizer_refuse(err, "over-long normalizer", "Sequence");
    for (size_t i = 0; ok && i < count; i++)
        ok = read_step(&normalizer->steps[normalizer->count++],
                       json_array_get(normalizer->specs, i), err);
    if (ok)
        return normalizer;
    qd_normalizer_free(normalizer);
    return NULL;
}

void qd_normalizer_free(qd_normalizer *normalizer) {
    if (!normalizer)
        return;
    for (size_t i = 0; i < normalizer->count; i++)
        free(normalizer->steps[i].result.bytes);
    json_decref(normalizer->specs);
    free(normalizer);
}

bool qd_normalizer_prepends(const qd_normalizer *normalizer) {
    for (size_t i = 0; i < normalizer->count; i++)
        if (normalizer->steps[i].kind == PREPEND)
            return true;
    return false;
}

static bool has_mark_flood(qd_view text) {
    for (size_t at = 0, marks = 0; at < text.size;) {
        int32_t point;
        at += qd_view_character(qd_view_from(text, at), &point);
        marks = utf8proc_get_property(point)->combining_class ? marks + 1 : 0;
        if (marks > MAX_MARKS)
            return true;
    }
    return false;
}

/* ASCII is normal in every form and never joins what precedes it, so utf8proc sees only each run
 * of other characters, with the one before it. */
static bool add_in_form(qd_text *out, qd_view text, utf8proc_option_t form, qd_error *err) {
    while (text.size) {
        size_t start = 0;
        while (start < text.size && (uint8_t)text.bytes[start] < 0x80)
            start++;
        size_t end = start;
        while (end < text.size && (uint8_t)text.bytes[end] >= 0x80)
            end++;
        start -= start > 0;
        qd_view run = qd_view_cut(text, start, end);
        if (run.size > MAX_MARKS && has_mark_flood(run))
            return qd_fail(err, QD_INVALID,
                           "One character carries over %d combining marks. Remove them.",
                           MAX_MARKS);
        QD_AUTOFREE uint8_t *normal = NULL;
        utf8proc_ssize_t size =
            utf8proc_map((const uint8_t *)run.bytes, (utf8proc_ssize_t)run.size, &normal, form);
        if (size < 0)
            return qd_fail(err, QD_INVALID, "Cannot normalize the text: %s", utf8proc_errmsg(size));
        qd_text_add(out, qd_view_cut(text, 0, start));
        qd_text_add(out, (qd_view){(const char *)normal, (size_t)size});
        text = qd_view_from(text, end);
    }
    return true;
}

bool qd_normalizer_apply(qd_normalizer *normalizer, qd_view *text, qd_error *err) {
    size_t limit = MAX_GROWTH * (text->size + MAX_INSERTED_BYTES);
    for (size_t i = 0; i < normalizer->count && text->size; i++) {
        step *next = &normalizer->steps[i];
        next->result.size = 0;
        if (next->kind == PREPEND) {
            qd_text_add(&next->result, next->inserted);
            qd_text_add(&next->result, *text);
        } else if (next->kind == REPLACE) {
            qd_text_add_replacing(&next->result, *text, next->old, next->inserted);
        } else if (!add_in_form(&next->result, *text, next->form, err)) {
            return false;
        }
        *text = qd_text_view(&next->result);
        if (text->size > limit)
            return qd_fail(err, QD_TOO_LARGE,
                           "The tokenizer's normalizer grows a text past the limit of %d times its "
                           "size. Use the model's own tokenizer.",
                           MAX_GROWTH);
    }
    return true;
}

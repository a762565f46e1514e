#include "core/text/former_field.h"

#include "core/text/formats/fields.h"
#include "core/text/formats/format.h"
#include "core/text/row.h"

enum { SAMPLED_ROWS = 1000 }; /* with no change among these, the rest is not read */

typedef struct {
    const char *field;
    bool changes;
    int64_t rows;
    qd_corpus_row former, usual;
} comparison;

/* A name that was spelled exactly so outranked all others. */
static const char *former_field_of(json_t *row) {
    static const char *const exact[] = {"text", "prompt", "question", "input_ids", NULL};
    if (!qd_field_first_key(row, exact))
        qd_fields_fold(row);
    bool prompts = qd_field_get(row, "prompt"), asks = !prompts && qd_field_get(row, "question");
    if (qd_field_get(row, "input_ids") || json_is_array(json_object_get(row, "prompt")))
        return NULL;
    if ((prompts || asks) && qd_field_get(row, "completion"))
        return asks ? "question,completion" : "prompt,completion";
    if (qd_field_get(row, "text"))
        return "text";
    if (asks)
        return json_object_get(row, "answer") ? "question,answer" : "question";
    return prompts ? "prompt" : NULL;
}

/* Naming a completion puts a newline before it, so that is done only to keep the column. */
static bool reads_the_same(const comparison *s) {
    const qd_text *former = &s->former.text, *usual = &s->usual.text;
    return !s->usual.conversation.messages &&
           (strstr(s->field, "completion") ||
            (former->size == usual->size &&
             qd_view_starts(qd_text_view(former), qd_text_view(usual))));
}

/* Gives false once it is clear that there is no field to name. */
static bool take_row(void *context, qd_view bytes, int64_t number, qd_error *err) {
    (void)number;
    comparison *s = context;
    json_auto_t *row = qd_field_parse(bytes, NULL);
    const char *field = former_field_of(row);
    s->field = s->field ? s->field : field;
    bool is_usual = qd_row_read_json(&s->usual, bytes, NULL, err);
    if (!s->field)
        return is_usual && qd_row_is_empty(&s->usual);
    if (!qd_row_read_json(&s->former, bytes, s->field, err) ||
        (field ? strcmp(field, s->field) != 0 : !qd_row_is_empty(&s->former)))
        return false;
    s->changes |= field && !(is_usual && reads_the_same(s));
    return s->changes || ++s->rows < SAMPLED_ROWS;
}

const char *qd_corpus_former_field(const char *path, const char *format) {
    if (!format || strcmp(format, "text") == 0)
        return NULL;
    qd_error ignored;
    qd_corpus_file source;
    comparison s = {0};
    const qd_corpus_format *reader = qd_corpus_file_open(&source, path, QD_WHOLE, &ignored)
                                         ? qd_corpus_format_choose(&source, format, NULL, &ignored)
                                         : NULL;
    qd_scan scan = {.source = &source, .take = take_row, .context = &s};
    bool agree = reader && reader->scan(&scan, &ignored);
    qd_corpus_file_close(&source);
    qd_row_free(&s.former);
    qd_row_free(&s.usual);
    return agree && s.changes ? s.field : NULL;
}

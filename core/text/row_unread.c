/* Finds the text of a row that reaches no sample. */
#include "core/text/row.h"

#include <stdlib.h>

#include "core/base/warning.h"
#include "core/text/formats/fields.h"

/* Whether `value` has prose, at any depth, that is not in `read`. Each search uses up `budget`. */
static bool has_other_text(json_t *value, qd_view read, int *budget) {
    if (qd_field_is_prose(value))
        return --*budget >= 0 && !qd_view_find(read, qd_view_trim(qd_view_string(value)));
    size_t i;
    const char *key;
    json_t *item;
    json_array_foreach (value, i, item)
        if (has_other_text(item, read, budget))
            return true;
    json_object_foreach (value, key, item)
        if (has_other_text(item, read, budget))
            return true;
    return false;
}

void qd_row_warn_unread(const qd_corpus_row *row, bool as_chat, json_t *warnings) {
    enum { SEARCHES = 256 };
    int budget = SEARCHES;
    if (!warnings || !has_other_text(row->unread, QD_VIEW(""), &budget))
        return;
    qd_text read = {0};
    size_t i;
    const char *key;
    json_t *message, *value;
    json_array_foreach (row->conversation.messages, i, message)
        json_object_foreach (message, key, value)
            qd_text_add(&read, qd_view_string(value));
    if (!as_chat)
        qd_text_add(&read, qd_text_view(&row->text));
    json_object_foreach (row->unread, key, value)
        if (has_other_text(value, qd_text_view(&read), &budget))
            qd_warning_add(
                warnings,
                "The text in the corpus's field \"%.60s\" is in no sample. To choose the "
                "fields, upload the corpus with ?field=NAME or ?field=PROMPT,REPLY.",
                key);
    free(read.bytes);
}

/* Rows of multiple choice: a prompt, a list of "choices", and an "answer" that picks one. */
#include "core/text/row.h"

#include <ctype.h>
#include <math.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/text/formats/fields.h"

/* Numbers become text. NULL unless it is a list of those and strings. */
static json_t *strings_of(const json_t *list) {
    json_auto_t *strings = json_array();
    size_t i;
    json_t *item;
    json_array_foreach (list, i, item) {
        if (!json_is_string(item) && !json_is_number(item))
            return NULL;
        json_array_append_new(strings, json_is_string(item)
                                           ? json_incref(item)
                                           : json_sprintf("%.15g", json_number_value(item)));
    }
    return json_is_array(list) ? json_incref(strings) : NULL;
}

static int32_t choice_spelt(const qd_corpus_row *row) {
    for (size_t i = 0; i < json_array_size(row->choices); i++) {
        qd_view choice = qd_view_trim(qd_view_string(json_array_get(row->choices, i)));
        if (choice.size == row->answer.size && qd_view_starts(choice, qd_text_view(&row->answer)))
            return (int32_t)i;
    }
    return QD_NO_CHOICE;
}

static int32_t choice_counted(const qd_corpus_row *row) {
    QD_AUTOFREE char *answer = qd_format("%.*s", (int)row->answer.size, row->answer.bytes);
    bool is_letter = row->answer.size == 1 && isalpha((unsigned char)*answer);
    char *end = answer + 1;
    double index = is_letter ? toupper((unsigned char)*answer) - 'A' : strtod(answer, &end);
    bool fits = !*end && index >= 0 && index < (double)json_array_size(row->choices) &&
                index == floor(index);
    return fits ? (int32_t)index : QD_NO_CHOICE;
}

/* A JSON number is an index, as in MMLU, whose choices are often numbers too. */
static int32_t right_choice(const qd_corpus_row *row, bool is_number) {
    int32_t counted = choice_counted(row), spelt = choice_spelt(row);
    if (is_number || spelt == QD_NO_CHOICE)
        return counted;
    return counted == QD_NO_CHOICE || counted == spelt ? spelt : QD_EITHER_CHOICE;
}

void qd_row_read_choices(qd_corpus_row *row, const json_t *fields) {
    json_t *given = qd_field_get(fields, "choices");
    if (!given || !row->answer.size || !row->prompt.size)
        return;
    json_auto_t *list = qd_field_decode(given);
    /* ARC and its like keep the texts beside their labels. */
    row->choices = strings_of(json_is_object(list) ? json_object_get(list, "text") : list);
    /* What cannot be read is kept as no choices, so that scoring the row fails. */
    row->choices = row->choices ? row->choices : json_array();
    row->right_choice = right_choice(row, json_is_number(qd_field_get(fields, "answer")));
    if (row->right_choice < 0)
        return;
    json_object_del(row->unread, "choices");
    if (strcmp(qd_field_first(fields, qd_reply_fields), "answer") != 0 ||
        qd_field_get(fields, "text"))
        return; /* its text is more than the prompt and the answer */
    row->text.size = 0;
    qd_row_join_choice(&row->text, row, row->right_choice);
}

void qd_row_join_choice(qd_text *text, const qd_corpus_row *row, int32_t index) {
    qd_view prompt = qd_text_view(&row->prompt);
    qd_view choice = qd_view_string(json_array_get(row->choices, (size_t)index));
    bool apart = qd_view_trim_end(prompt).size < prompt.size ||
                 qd_view_trim_start(choice).size < choice.size;
    qd_text_add(text, prompt);
    qd_text_add(text, qd_view_of(apart ? "" : " "));
    qd_text_add(text, choice);
}

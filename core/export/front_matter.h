/* The YAML header of a model card, as far as cards use it: keys with a text or a list of texts. */
#pragma once

#include "core/base/view.h"

typedef struct {
    qd_view key;
    qd_view lines; /* its own and those that continue it, without the last line end */
    qd_view rest;  /* of the header */
} qd_front_entry;

/* For `for (qd_front_entry entry = {0}; qd_next_front_entry(&entry, card);)`. */
bool qd_next_front_entry(qd_front_entry *entry, qd_view card);

/* An array of a key's texts: one, a list's, or none for anything else. Always UTF-8. */
json_t *qd_front_texts(qd_view card, const char *key);

/* What follows the header. */
qd_view qd_card_body(qd_view card);

/* Takes a line off the start of `rest`, and gives it without its end. */
qd_view qd_take_line(qd_view *rest);

/* The fields of a corpus's rows: the names that they are read by, and their values. */
#pragma once

#include "core/base/view.h"

/* Each list ends in NULL. Where a row has several of a list's names, the first counts. */
extern const char *const qd_chat_fields[],
    *const qd_prompt_fields[], *const qd_reply_fields[], *const qd_system_fields[],
                                                             *const qd_tool_fields[],
                                                                 *const qd_reasoning_fields[];

bool qd_field_is_among(const char *name, const char *const *names);
/* A name without the blanks around it, in lower case. The caller frees it. */
char *qd_field_fold(qd_view name);
/* Respells the object's keys that way. Of two that become one, the loser keeps its spelling. */
void qd_fields_fold(json_t *object);
/* The first name in a `field` option. *second is empty unless it is a pair. Free both. */
char *qd_field_split(const char *field, char **second);

/* Whether a column of that name can give a row its text. `field` is NULL for the usual names. */
bool qd_field_is_read(qd_view name, const char *field);
/* The same, or anything else, such as its answer. */
bool qd_field_is_used(qd_view name, const char *field);

/* A member, unless it is null or empty, as data sets write the fields that a row lacks. */
json_t *qd_field_get(const json_t *object, const char *key);
/* The first of `names` for which that gives a value, or NULL. */
const char *qd_field_first(const json_t *object, const char *const *names);
/* The first of `names` that is a key at all, or NULL. */
const char *qd_field_first_key(const json_t *object, const char *const *names);

/* Any JSON value, as Python reads it, with null for what is not a finite number. */
json_t *qd_field_parse(qd_view text, json_error_t *problem);
/* A new reference to `value`, or for a string to the JSON that it holds, as a table's cell does.
 * NULL if it holds none. */
json_t *qd_field_decode(json_t *value);
/* Whether a value is a string of several words, and so more than a label, an id or a date. */
bool qd_field_is_prose(const json_t *value);

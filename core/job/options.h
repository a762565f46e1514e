/* Job options, declared once. The table gives validation, defaults and the JSON Schema.
 *
 * Inside quantd a request is flat, keyed by dotted paths such as "probe.window". A section that is
 * given appears under its own name, as true or false. */
#pragma once

#include <jansson.h>

#include "core/base/error.h"

/* Checks a request and flattens it, adding "type" but no other default. null counts as absent. */
json_t *qd_options_read(const json_t *request, qd_error *err);
/* Adds each fixed default of the job's type that is absent. */
void qd_options_add_defaults(json_t *options);
/* Back to a request, in the table's order. Leaves out the sections that are not true. */
json_t *qd_options_nest(const json_t *options);
/* Takes out of a request what changes nothing in an artifact. */
void qd_options_drop_outward(json_t *request);

/* The place of an option's value in its list of choices, which C enums follow. 0 if it is absent.
 */
int qd_option_choice(const json_t *options, const char *path);
/* The same for a choice by name, or -1 if it is none. */
int qd_option_place(const char *path, const char *choice);
json_t *qd_option_choices(const char *path);

json_t *qd_options_schema(void);

/* Reads a request into qd_job_options, and writes it back.
 *
 * An option is named by the address of its field, as in qd_job_options_has(o, &o->probe.floor), so
 * the compiler catches a misspelt one. */
#pragma once

#include "core/plan/option_table.h"

/* Checks a request and reads it, adding "type" but no other default. null counts as absent. Free
 * `options` whether or not this succeeds. */
bool qd_job_options_read(qd_job_options *options, const json_t *request, qd_error *err);
qd_job_options qd_job_options_copy(const qd_job_options *options);
/* Accepts zeroed ones. */
void qd_job_options_free(qd_job_options *options);
/* Options that are freed when they leave their scope. */
#define QD_JOB_OPTIONS __attribute__((cleanup(qd_job_options_free))) qd_job_options

/* A field's value as JSON, borrowed, or NULL if the option is absent. */
json_t *qd_job_options_get(const qd_job_options *options, const void *field);
bool qd_job_options_has(const qd_job_options *options, const void *field);
/* Steals `value`, which is of the option's kind. NULL makes the option absent. */
void qd_job_options_put(qd_job_options *options, const qd_option *option, json_t *value);
/* Adds each fixed default of the job's type that is absent. */
void qd_job_options_add_defaults(qd_job_options *options);

/* Back to a request, in the table's order. Leaves out the members of sections that are not enabled.
 */
json_t *qd_job_options_request(const qd_job_options *options);
/* One section of that, as an object. */
json_t *qd_job_options_section(const qd_job_options *options, const bool *enabled);
/* Takes out of a request what changes nothing in an artifact. */
void qd_job_request_drop_metadata(json_t *request);

/* As a request spells it. */
const char *qd_job_type_name(qd_job_type type);

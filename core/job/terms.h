/* The settings and inputs that the work in a job's folder was done under. A worker skips what is
 * already written, so going on under others would mix two jobs in one result.
 *
 * Inputs are known by the hashes of their whole files. A job that starts afresh hashes them beside
 * its work, and that work counts only once terms.json is written. */
#pragma once

#include <jansson.h>

#include "core/base/error.h"

typedef struct qd_job_terms qd_job_terms;

/* Fails if the folder has work that was done under other terms, and removes any that does not
 * count. Borrows its arguments. `options` is flat, and `inputs` is the plan's. */
qd_job_terms *qd_terms_open(const char *folder, const json_t *options, const json_t *inputs,
                            qd_error *err);
/* Verifies the inputs on a thread, unless opening had to. `fault` must not return. */
void qd_terms_verify(qd_job_terms *terms, void (*fault)(const qd_error *err));
/* Returns once the inputs are known to be whole. Call it before anything leaves the job. Any thread
 * may. Both accept NULL. */
void qd_terms_await(qd_job_terms *terms);
void qd_terms_free(qd_job_terms *terms);

/* Fails with QD_DAMAGED if a stored input of at most `largest` bytes has another hash by now. */
bool qd_inputs_verify(const char *folder, const json_t *inputs, json_int_t largest, qd_error *err);

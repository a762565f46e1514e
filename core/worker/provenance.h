/* The settings and inputs that the work in a job's folder was done under. A worker skips what is
 * already written, so going on under others would mix two jobs in one result.
 *
 * Inputs are known by the hashes of their whole files. A job that starts afresh hashes them beside
 * its work, and that work counts only once terms.json is written. */
#pragma once

#include "core/plan/job_options.h"

typedef struct qd_provenance qd_provenance;

/* Fails if the folder has work that was done under others, and removes any that does not
 * count. Borrows its arguments. `inputs` is the plan's. */
qd_provenance *qd_provenance_open(const char *folder, const qd_job_options *options,
                                  const json_t *inputs, qd_error *err);
/* Verifies the inputs on a thread, unless opening had to. `fault` must not return. */
void qd_provenance_verify(qd_provenance *self, void (*fault)(const qd_error *err));
/* Returns once the inputs are known to be whole. Call it before anything leaves the job. Any thread
 * may. Both accept NULL. */
void qd_provenance_await(qd_provenance *self);
void qd_provenance_free(qd_provenance *self);

/* Fails with QD_DAMAGED if a stored input of at most `largest` bytes has another hash by now. */
bool qd_inputs_verify(const char *folder, const json_t *inputs, json_int_t largest, qd_error *err);

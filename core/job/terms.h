/* The settings and inputs that the work in a job's folder was done under. A worker skips what is
 * already written, so going on under others would mix two jobs in one result. */
#pragma once

#include "core/job/worker.h"

/* Records them in terms.json, or fails if they differ from those of work that is already done. */
bool qd_terms_keep(const qd_worker *w);

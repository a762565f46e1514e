/* What to ask sbatch for. Its command line outranks a script's #SBATCH lines and the SBATCH_*
 * variables, so whatever a site has chosen there must be left off it. */
#pragma once

#include "server/executors/executor.h"

/* Refuses a script whose directives would not start one worker and return. */
bool qd_slurm_check_directives(const char *script, qd_error *err);

/* The flags for a worker's memory, time, GPUs and requeueing, as an array of strings. */
json_t *qd_slurm_flags(const char *script, const qd_work *work);

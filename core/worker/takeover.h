/* A quantize job takes over the finished work of others with its fingerprint, such as the one that
 * ran out of memory before it. The cache lists their folders, and the files are shared by hard
 * links, so nothing is kept for longer than those jobs keep it. */
#pragma once

#include "core/worker/worker.h"

/* Links what is there, and offers this job's work in turn. What cannot be taken is made again, so
 * this never fails. */
void qd_take_over(qd_worker *w, const qd_arch *arch);

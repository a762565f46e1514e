/* Numbered pieces of work, each held by one process at a time. A claim ends with its process. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A descriptor for the claims in the file `path`. Closing it gives them all up. Where the file or
 * its locks fail, every claim is granted: the work is then only done twice. */
int qd_claims_open(const char *path);
/* False if another process has it. */
bool qd_claim_try(int claims, int64_t piece);
void qd_claim_wait(int claims, int64_t piece);
void qd_claim_release(int claims, int64_t piece);

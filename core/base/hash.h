/* SHA-256, as lower-case hex. */
#pragma once

#include <stddef.h>

typedef struct {
    char hex[65];
} qd_digest;

typedef struct evp_md_ctx_st qd_hasher;

qd_hasher *qd_hasher_new(void);
void qd_hasher_add(qd_hasher *hasher, const void *bytes, size_t size);
/* Frees the hasher. */
qd_digest qd_hasher_finish(qd_hasher *hasher);

qd_digest qd_hash(const void *bytes, size_t size);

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

/* The bytes, with a NUL after them, or NULL if the text is not Base64. The caller frees them. */
char *qd_base64_decode(const char *text, size_t length, size_t *size);

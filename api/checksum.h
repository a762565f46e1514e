/* The digests that clients send, in Base64, to have a body checked. */
#pragma once

#include <stddef.h>

#include "core/base/error.h"

typedef struct qd_checksum qd_checksum;

/* `algorithm` is OpenSSL's name for it. NULL if `digest` is not Base64. */
qd_checksum *qd_checksum_new(const char *algorithm, const char *digest, size_t length);
/* These accept NULL, which matches anything. */
void qd_checksum_add(qd_checksum *checksum, const void *bytes, size_t size);
bool qd_checksum_matches(qd_checksum *checksum);
void qd_checksum_free(qd_checksum *checksum);

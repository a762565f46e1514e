/* SHA-256 on a thread of its own, so that the caller can receive and write meanwhile. A short input
 * is hashed in place, and starts no thread. For one calling thread at a time. */
#pragma once

#include "core/base/hash.h"

typedef struct qd_side_hasher qd_side_hasher;

qd_side_hasher *qd_side_hasher_new(void);
/* Copies the bytes, and waits only while the hashing is far behind. */
void qd_side_hasher_add(qd_side_hasher *self, const void *bytes, size_t size);
/* Frees it. */
qd_digest qd_side_hasher_finish(qd_side_hasher *self);

/* Unpacks a tar (plain, gzip or zstd) or a zip into a stage while it arrives. */
#pragma once

#include "core/store/stage.h"

/* An archive may expand to the allowance, plus the ratio times the bytes read so far. */
enum { QD_EXPANSION_ALLOWANCE = 256 << 20, QD_EXPANSION_RATIO = 200 };

typedef struct qd_unpacker qd_unpacker;

/* The stage is the unpacker's until qd_unpacker_finish or qd_unpacker_free returns. */
qd_unpacker *qd_unpacker_new(qd_stage *stage, qd_error *err);
/* Fails as soon as the archive is known to be bad. */
bool qd_unpacker_add(qd_unpacker *unpacker, const void *bytes, size_t size, qd_error *err);
bool qd_unpacker_finish(qd_unpacker *unpacker, qd_error *err);
void qd_unpacker_free(qd_unpacker *unpacker);

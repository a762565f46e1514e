/* What a prefix holds before an artifact goes there. */
#pragma once

#include "server/remote/s3.h"

/* A published object says here what it holds, since an ETag need not be a hash of it. */
#define QD_S3_HASH_HEADER "x-amz-meta-sha256"

/* Returns an object whose keys are the paths of those `files` that are there already. Fails with
 * QD_CONFLICT if one would replace other content, or would be loaded with another model's files.
 * `files` is NULL for an artifact that is not made yet. */
json_t *qd_s3_list_present(qd_session *session, const qd_s3_place *place, const json_t *files,
                           qd_error *err);

/* Succeeds if the object at the path of `file` has its content. Other content is QD_CONFLICT. */
bool qd_s3_compare(qd_session *session, const qd_s3_place *place, const json_t *file,
                   qd_error *err);

/* What importing from S3 and publishing to it share. */
#pragma once

#include "server/remote/http.h"

typedef struct {
    char *url;      /* the bucket's, ending in a slash */
    char *key;      /* without a last slash; may be empty */
    bool is_prefix; /* for certain: the key is empty, or had that slash */
    qd_service service;
} qd_s3_place;

/* Reads BUCKET/KEY into a zeroed place. */
bool qd_s3_locate(qd_s3_place *place, const qd_remote *remote, const char *name, qd_error *err);
/* The same from a whole URL. */
bool qd_s3_locate_destination(qd_s3_place *place, const qd_remote *remote, const char *url,
                              qd_error *err);
void qd_s3_place_clear(qd_s3_place *place);
#define QD_S3_PLACE __attribute__((cleanup(qd_s3_place_clear))) qd_s3_place

/* The URL of `path` under the place, or of the place itself for NULL. The caller frees it. */
char *qd_s3_url(const qd_s3_place *place, const char *path);

/* Adds the objects under the place to a listing (source.h). With a `folder`, which is "" or ends in
 * a slash, adds only those directly in it. */
bool qd_s3_list(qd_session *session, const qd_s3_place *place, const char *folder, json_t *listing,
                qd_error *err);

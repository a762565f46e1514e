/* What the kinds of source share: choosing among listed files, and fetching those chosen. */
#pragma once

#include "server/remote/download.h"

/* Bounds a listing that never ends. */
enum { QD_MAX_LISTED = 200000, QD_MAX_PAGES = 2000 };

typedef struct {
    qd_session *session;
    const char *folder;
    /* Gets the rest of the file that was listed as `path`. */
    bool (*get)(void *context, const char *path, qd_download *download, qd_error *err);
    void *context;
} qd_remote_source;

/* A listing maps paths to the entries of download.h. This takes the entry, which may be NULL. */
bool qd_listing_add(json_t *listing, json_t *entry, qd_error *err);

/* These return what qd_remote_fetch does. */
json_t *qd_remote_source_fetch_file(const qd_remote_source *source, const json_t *entry,
                                    qd_error *err);
/* A model, an adapter, or both. Refuses what it can before it fetches any weights. */
json_t *qd_remote_source_fetch_model(const qd_remote_source *source, const json_t *listing,
                                     qd_error *err);

/* Each kind gets its URL without the scheme. */
bool qd_hub_check(const qd_remote *remote, const char *name, qd_url_use use, qd_error *err);
json_t *qd_hub_fetch(qd_remote_source source, const char *name, qd_url_use use, qd_error *err);
bool qd_s3_check(const qd_remote *remote, const char *name, qd_url_use use, qd_error *err);
json_t *qd_s3_fetch(qd_remote_source source, const char *name, qd_url_use use, qd_error *err);
bool qd_local_check(const qd_remote *remote, const char *name, qd_url_use use, qd_error *err);
json_t *qd_local_fetch(qd_remote_source source, const char *name, qd_url_use use, qd_error *err);

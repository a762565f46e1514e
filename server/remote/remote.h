/* Everything that the daemon fetches from elsewhere, or sends there. Safe from any thread.
 *
 * A URL's user part and query may be secret. Neither they nor any key ever appear in an error or
 * in the log. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "core/base/error.h"

/* The operator's settings. Any may be NULL but hub_endpoint and s3_region. */
typedef struct {
    const char *allowed_hosts; /* separated by commas; these may have private addresses */
    const char *import_root;
    const char *hub_endpoint, *hub_token;
    const char *s3_endpoint, *s3_region, *s3_access_key, *s3_secret_key, *s3_session_token;
    const char *s3_addressing; /* auto, virtual or path */
    const char *stored_files; /* a folder of files named by SHA-256, to link in place of fetching */
    const char *kubernetes_url, *kubernetes_account;
} qd_remote;

/* Call once, before any thread starts. Refuses settings that cannot work. */
bool qd_remote_start(const qd_remote *remote, qd_error *err);

typedef enum { QD_CHECKPOINT_SOURCE, QD_CORPUS_SOURCE, QD_DESTINATION, QD_WEBHOOK } qd_url_use;

/* All that can be refused at once, without the network. */
bool qd_remote_check(const qd_remote *remote, const char *url, qd_url_use use, qd_error *err);

/* Hears of progress in bytes, at least once a second, also while waiting to retry. `total` is 0
 * where it is not known. Returning false ends the transfer, which then fails. */
typedef struct {
    bool (*report)(void *context, int64_t done, int64_t total);
    void *context;
} qd_transfer_watcher;

/* Fetches hf://, https://, http://, s3:// or file:// into `folder`, going on from whatever an
 * earlier call left there. Returns {"files": [{path, bytes, sha256}], "revision": the Hub's commit,
 * if any, "left_out": as in model_files.h, for a folder}, where each file lies at folder/files/PATH
 * and is never written again. A corpus has one file, and a checkpoint that has just one is an
 * archive. */
json_t *qd_remote_fetch(const qd_remote *remote, const char *source, qd_url_use use,
                        const char *folder, qd_transfer_watcher watcher, qd_error *err);

/* Takes a quick look at a destination, and refuses one that publishing `files` is sure to refuse.
 * They are NULL for an artifact that is not made yet. A store that is away or slow passes. */
bool qd_remote_check_destination(const qd_remote *remote, const char *destination,
                                 const json_t *files, qd_error *err);

/* Copies files, [{path, bytes, sha256}], from `stored_files` to s3://BUCKET/PREFIX/PATH, but for
 * those that are there already. It never replaces or deletes an object. The manifest goes last, so
 * that whoever sees it sees everything. */
bool qd_remote_publish(const qd_remote *remote, const char *destination, const json_t *files,
                       qd_transfer_watcher watcher, qd_error *err);

/* One attempt at a Standard Webhooks delivery, signed with `secret` (whsec_...). Returns the
 * answer's status, or 0 if there was none. Fills `err` unless that is 2xx. */
int qd_webhook_send(const qd_remote *remote, const char *url, const char *secret, const char *id,
                    const char *body, qd_transfer_watcher watcher, qd_error *err);
/* Whether a secret has the standard's form. */
bool qd_webhook_check_secret(const char *secret, qd_error *err);

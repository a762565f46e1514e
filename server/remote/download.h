/* One file on its way to FOLDER/files/PATH. It grows under FOLDER/partial, beside a note of what it
 * is, so that a later call can go on with it.
 *
 * A listing's entry describes it: {path, and where known: bytes, sha256, git_sha1, version}. What
 * was fetched for another entry is thrown away. */
#pragma once

#include "server/remote/http.h"

typedef struct qd_download qd_download;

qd_download *qd_download_open(qd_session *session, const char *folder, const json_t *entry,
                              qd_error *err);
void qd_download_free(qd_download *self);

/* Whether it was finished earlier, or is in the store. */
bool qd_download_is_whole(const qd_download *self);

/* Each of these gets the rest. */
bool qd_download_from_url(qd_download *self, const char *url, const qd_service *service,
                          qd_error *err);
bool qd_download_from_file(qd_download *self, int descriptor, qd_error *err);

/* Checks it and moves it into place. Returns {path, bytes, sha256}. */
json_t *qd_download_finish(qd_download *self, qd_error *err);

/* Refuses entries whose missing bytes would not fit on the disk. */
bool qd_download_check_space(const qd_remote *remote, const char *folder, const json_t *entries,
                             qd_error *err);

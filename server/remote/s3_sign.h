/* AWS Signature Version 4 for S3. libcurl's own differs from one release to the next. */
#pragma once

#include <curl/curl.h>
#include <time.h>

#include "server/remote/remote.h"

/* Adds the signature, and the headers that it needs, to those of a request. The URL must already be
 * in canonical form: percent-encoded, with its query's parameters sorted, each with an '='. */
void qd_s3_sign(const qd_remote *remote, const char *method, const char *url,
                const char *body_sha256, time_t now, struct curl_slist **headers);

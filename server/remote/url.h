/* The parts of http and https URLs. The caller frees every string that is returned. */
#pragma once

#include <stddef.h>

#include "core/base/error.h"

/* Nothing in it is secret. */
typedef struct {
    char host[256], port[8];
    char text[280]; /* SCHEME://HOST:PORT */
    bool secure;
} qd_url_origin;

/* Refuses any other scheme. */
bool qd_url_origin_parse(qd_url_origin *origin, const char *url, qd_error *err);

/* Where `reference` leads from `base`, or NULL. */
char *qd_url_resolve(const char *base, const char *reference);
/* An endpoint, with or without its last slash, and then `rest`. */
char *qd_url_join(const char *endpoint, const char *rest);

/* Percent-encodes all but RFC 3986's unreserved characters and those in `kept`. */
char *qd_url_encode(const char *text, const char *kept);
char *qd_url_decode(const char *text, size_t length);

#include "server/remote/url.h"

#include <ctype.h>
#include <curl/curl.h>
#include <string.h>

#include "core/base/memory.h"

static bool copy_part(CURLU *url, CURLUPart part, char *out, size_t size) {
    char *text = NULL;
    bool ok = curl_url_get(url, part, &text, CURLU_DEFAULT_PORT) == CURLUE_OK &&
              (size_t)snprintf(out, size, "%s", text) < size;
    curl_free(text);
    for (; ok && *out; out++)
        *out = (char)tolower((unsigned char)*out);
    return ok;
}

bool qd_url_origin_parse(qd_url_origin *origin, const char *url, qd_error *err) {
    origin->secure = strncasecmp(url, "https://", 8) == 0;
    if (!origin->secure && strncasecmp(url, "http://", 7) != 0)
        return qd_fail(err, QD_INVALID, "The URL must start with https:// or http://.");
    CURLU *parsed = curl_url();
    bool ok = curl_url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK &&
              copy_part(parsed, CURLUPART_HOST, origin->host, sizeof origin->host) &&
              copy_part(parsed, CURLUPART_PORT, origin->port, sizeof origin->port);
    curl_url_cleanup(parsed);
    if (!ok)
        return qd_fail(
            err, QD_INVALID,
            "The URL cannot be read. Check its host and port, and write a space as %%20.");
    snprintf(origin->text, sizeof origin->text, "%s://%s:%s", origin->secure ? "https" : "http",
             origin->host, origin->port);
    return true;
}

char *qd_url_resolve(const char *base, const char *reference) {
    CURLU *parsed = curl_url();
    QD_AUTOFREE char *mended = qd_url_encode(reference, "!#$%&'()*+,/:;=?@[]");
    char *text = NULL;
    bool ok = curl_url_set(parsed, CURLUPART_URL, base, 0) == CURLUE_OK &&
              curl_url_set(parsed, CURLUPART_URL, mended, 0) == CURLUE_OK &&
              curl_url_get(parsed, CURLUPART_URL, &text, 0) == CURLUE_OK;
    char *resolved = ok ? qd_format("%s", text) : NULL;
    curl_free(text);
    curl_url_cleanup(parsed);
    return resolved;
}

char *qd_url_join(const char *endpoint, const char *rest) {
    return qd_format("%s%s%s", endpoint, endpoint[strlen(endpoint) - 1] == '/' ? "" : "/", rest);
}

char *qd_url_encode(const char *text, const char *kept) {
    char *encoded = QD_NEW(char, 3 * strlen(text) + 1), *end = encoded;
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        if (isalnum(*at) || strchr("-._~", *at) || strchr(kept, *at))
            *end++ = (char)*at;
        else
            end += snprintf(end, 4, "%%%02X", *at);
    return encoded;
}

char *qd_url_decode(const char *text, size_t length) {
    char *plain = length ? curl_easy_unescape(NULL, text, (int)length, NULL) : NULL;
    char *copy = qd_format("%s", plain ? plain : "");
    curl_free(plain);
    return copy;
}

#include "server/remote/s3_sign.h"

#include <ctype.h>
#include <openssl/hmac.h>
#include <string.h>

#include "core/base/hash.h"
#include "core/base/memory.h"
#include "server/remote/http.h"

typedef struct {
    uint8_t bytes[32];
} mac;

static mac mac_of(const void *key, size_t size, const char *text) {
    mac result;
    HMAC(EVP_sha256(), key, (int)size, (const uint8_t *)text, strlen(text), result.bytes, NULL);
    return result;
}

static qd_digest signature_of(const qd_remote *remote, const char *day, const char *text) {
    QD_AUTOFREE char *secret = qd_format("AWS4%s", remote->s3_secret_key);
    mac key = mac_of(secret, strlen(secret), day);
    const char *steps[] = {remote->s3_region, "s3", "aws4_request", text};
    for (size_t i = 0; i < QD_COUNT(steps); i++)
        key = mac_of(key.bytes, sizeof key.bytes, steps[i]);
    qd_digest signature;
    for (size_t i = 0; i < sizeof key.bytes; i++)
        snprintf(signature.hex + 2 * i, 3, "%02x", key.bytes[i]);
    return signature;
}

/* The rest are left unsigned, since a gateway may change them. */
static bool must_be_signed(const char *header) {
    return strncasecmp(header, "x-amz-", 6) == 0 || strncasecmp(header, "host:", 5) == 0 ||
           strncasecmp(header, "content-md5:", 12) == 0;
}

static int by_name(const void *a, const void *b) {
    return strcasecmp(*(const char *const *)a, *(const char *const *)b);
}

/* Writes each signed header as "name:value\n" to *lines, and as ";name" to *names, in order. */
static void canonicalize(const struct curl_slist *headers, char **lines, char **names) {
    size_t count = 0, size = 1;
    for (const struct curl_slist *header = headers; header; header = header->next, count++)
        size += strlen(header->data) + 1;
    QD_AUTOFREE const char **sorted = QD_NEW(const char *, count);
    for (count = 0; headers; headers = headers->next)
        if (must_be_signed(headers->data))
            sorted[count++] = headers->data;
    qsort(sorted, count, sizeof *sorted, by_name);
    char *line = *lines = QD_NEW(char, size), *name = *names = QD_NEW(char, size);
    for (size_t i = 0; i < count; i++) {
        const char *at = sorted[i];
        for (*name++ = ';'; *at != ':'; at++)
            *name++ = *line++ = (char)tolower((unsigned char)*at);
        line += snprintf(line, strlen(at) + 1, ":%s\n", at + strlen(": "));
    }
}

void qd_s3_sign(const qd_remote *remote, const char *method, const char *url,
                const char *body_sha256, time_t now, struct curl_slist **headers) {
    char moment[20], day[12];
    struct tm parts;
    strftime(moment, sizeof moment, "%Y%m%dT%H%M%SZ", gmtime_r(&now, &parts));
    strftime(day, sizeof day, "%Y%m%d", &parts);
    const char *authority = strstr(url, "://") + 3, *path = authority + strcspn(authority, "/"),
               *query = path + strcspn(path, "?"), *token = remote->s3_session_token;
    QD_AUTOFREE char *host = qd_format("%.*s", (int)(path - authority), authority);
    qd_headers_add(headers, "Host", host); /* libcurl would drop a default port */
    qd_headers_add(headers, "x-amz-content-sha256", body_sha256);
    qd_headers_add(headers, "x-amz-date", moment);
    if (token)
        qd_headers_add(headers, "x-amz-security-token", token);
    QD_AUTOFREE char *lines = NULL;
    QD_AUTOFREE char *names = NULL;
    canonicalize(*headers, &lines, &names);
    QD_AUTOFREE char *canonical =
        qd_format("%s\n%.*s\n%s\n%s\n%s\n%s", method, (int)(query - path), path,
                  query + (*query == '?'), lines, names + 1, body_sha256);
    QD_AUTOFREE char *scope = qd_format("%s/%s/s3/aws4_request", day, remote->s3_region);
    QD_AUTOFREE char *text = qd_format("AWS4-HMAC-SHA256\n%s\n%s\n%s", moment, scope,
                                       qd_hash(canonical, strlen(canonical)).hex);
    QD_AUTOFREE char *authorization =
        qd_format("AWS4-HMAC-SHA256 Credential=%s/%s,SignedHeaders=%s,Signature=%s",
                  remote->s3_access_key, scope, names + 1, signature_of(remote, day, text).hex);
    qd_headers_add(headers, "Authorization", authorization);
}

#include "server/remote/s3_sign.h"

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

void qd_s3_sign(const qd_remote *remote, const char *method, const char *url,
                const char *body_sha256, time_t now, struct curl_slist **headers) {
    char moment[20], day[12];
    struct tm parts;
    strftime(moment, sizeof moment, "%Y%m%dT%H%M%SZ", gmtime_r(&now, &parts));
    strftime(day, sizeof day, "%Y%m%d", &parts);
    const char *authority = strstr(url, "://") + 3, *path = authority + strcspn(authority, "/"),
               *query = path + strcspn(path, "?"), *token = remote->s3_session_token;
    QD_AUTOFREE char *host = qd_format("%.*s", (int)(path - authority), authority);
    QD_AUTOFREE char *token_line = token ? qd_format("x-amz-security-token:%s\n", token) : NULL;
    QD_AUTOFREE char *names =
        qd_format("host;x-amz-content-sha256;x-amz-date%s", token ? ";x-amz-security-token" : "");
    QD_AUTOFREE char *canonical =
        qd_format("%s\n%.*s\n%s\nhost:%s\nx-amz-content-sha256:%s\nx-amz-date:%s\n%s\n%s\n%s",
                  method, (int)(query - path), path, query + (*query == '?'), host, body_sha256,
                  moment, token ? token_line : "", names, body_sha256);
    QD_AUTOFREE char *scope = qd_format("%s/%s/s3/aws4_request", day, remote->s3_region);
    QD_AUTOFREE char *text = qd_format("AWS4-HMAC-SHA256\n%s\n%s\n%s", moment, scope,
                                       qd_hash(canonical, strlen(canonical)).hex);
    QD_AUTOFREE char *authorization =
        qd_format("AWS4-HMAC-SHA256 Credential=%s/%s,SignedHeaders=%s,Signature=%s",
                  remote->s3_access_key, scope, names, signature_of(remote, day, text).hex);
    qd_headers_add(headers, "Host", host); /* libcurl would drop a default port */
    qd_headers_add(headers, "x-amz-content-sha256", body_sha256);
    qd_headers_add(headers, "x-amz-date", moment);
    if (token)
        qd_headers_add(headers, "x-amz-security-token", token);
    qd_headers_add(headers, "Authorization", authorization);
}

/* Standard Webhooks: the signature is the HMAC-SHA256 of ID.TIMESTAMP.BODY. */
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <string.h>

#include "core/base/memory.h"
#include "server/remote/http.h"

enum { MIN_KEY_BYTES = 24, MAX_KEY_BYTES = 64, DELIVERY_SECONDS = 20 };

typedef struct {
    uint8_t bytes[MAX_KEY_BYTES + 2]; /* padding is decoded too */
    int size;
} signing_key;

static bool decode(signing_key *key, const char *secret, qd_error *err) {
    static const char prefix[] = "whsec_";
    const char *text = strncmp(secret, prefix, strlen(prefix)) == 0 ? secret + strlen(prefix) : "";
    size_t digits = strcspn(text, "="), size = digits * 3 / 4;
    QD_AUTOFREE char *padded = qd_format("%.*s%.*s", (int)digits, text, (int)(-digits % 4), "===");
    key->size = (int)size;
    return (size >= MIN_KEY_BYTES && size <= MAX_KEY_BYTES && digits % 4 != 1 &&
            !text[digits + strspn(text + digits, "=")] &&
            EVP_DecodeBlock(key->bytes, (const uint8_t *)padded, (int)strlen(padded)) >=
                key->size) ||
           qd_fail(err, QD_INVALID,
                   "A webhook secret is whsec_ and then %d to %d bytes in Base64. Make one with: "
                   "echo whsec_$(openssl rand -base64 32)",
                   MIN_KEY_BYTES, MAX_KEY_BYTES);
}

bool qd_webhook_check_secret(const char *secret, qd_error *err) {
    return decode(&(signing_key){0}, secret, err);
}

int qd_webhook_send(const qd_remote *remote, const char *url, const char *secret, const char *id,
                    const char *body, qd_transfer_watcher watcher, qd_error *err) {
    signing_key key;
    if (!decode(&key, secret, err))
        return 0;
    long long now = time(NULL);
    QD_AUTOFREE char *text = qd_format("%s.%lld.%s", id, now, body);
    uint8_t mac[32], encoded[45];
    HMAC(EVP_sha256(), key.bytes, key.size, (const uint8_t *)text, strlen(text), mac, NULL);
    EVP_EncodeBlock(encoded, mac, sizeof mac);
    QD_AUTOFREE char *identity = qd_format("webhook-id: %s", id);
    QD_AUTOFREE char *timestamp = qd_format("webhook-timestamp: %lld", now);
    QD_AUTOFREE char *signature = qd_format("webhook-signature: v1,%s", (const char *)encoded);
    const char *headers[] = {"Content-Type: application/json", identity, timestamp, signature,
                             NULL};
    qd_http_request request = {"POST", url, NULL, headers, body, strlen(body)};
    QD_SESSION session = {remote, watcher, .once_within = DELIVERY_SECONDS};
    QD_RESPONSE response = {0};
    qd_http_send(&session, &request, &response, err);
    return (int)response.status;
}

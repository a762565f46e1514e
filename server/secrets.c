#include "server/secrets.h"

#include <string.h>
#include <unistd.h>

#include "core/base/file.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "server/remote/remote.h"

/* Hex digits are also Base64, which a webhook's secret must be. */
static bool make(const char *path, const char *prefix, qd_error *err) {
    uint8_t random[32];
    if (getentropy(random, sizeof random) != 0)
        return qd_fail_errno(err, "Cannot make a secret");
    qd_digest digest = qd_hash(random, sizeof random);
    QD_AUTOFREE char *line = qd_format("%s%s\n", prefix, digest.hex);
    return qd_file_write(path, line, strlen(line), err); /* which gives it mode 0600 */
}

static char *load(const qd_store *store, const char *name, const char *prefix, qd_error *err) {
    QD_AUTOFREE char *path = qd_store_path(store, name);
    char *secret =
        qd_path_exists(path) || make(path, prefix, err) ? qd_file_read_text(path, err) : NULL;
    if (secret)
        qd_log("The %s is in %s", name, path);
    return secret;
}

char *qd_token_obtain(const qd_store *store, const char *given, qd_error *err) {
    char *token = given ? qd_format("%s", given) : load(store, "token", "", err);
    if (!token)
        return NULL;
    size_t length = 0;
    while (token[length] > ' ' && token[length] <= '~')
        length++;
    /* Files, and secrets made from files, end in a newline. */
    if (length && !token[length + strspn(token + length, " \r\n")]) {
        token[length] = '\0';
        return token;
    }
    qd_error_set(err, QD_INVALID,
                 "The token is empty, or has a space or a character outside ASCII, so no client "
                 "could send it. Choose another.");
    free(token);
    return NULL;
}

char *qd_webhook_secret_obtain(const qd_store *store, const char *given, qd_error *err) {
    char *secret = given ? qd_format("%s", given) : load(store, "webhook-secret", "whsec_", err);
    if (!secret)
        return NULL;
    secret[strcspn(secret, "\r\n")] = '\0';
    if (qd_webhook_check_secret(secret, err))
        return secret;
    free(secret);
    return NULL;
}

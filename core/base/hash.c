#include "core/base/hash.h"

#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/base/memory.h"

qd_hasher *qd_hasher_new(void) {
    EVP_MD_CTX *hasher = EVP_MD_CTX_new();
    if (!hasher || !EVP_DigestInit_ex(hasher, EVP_sha256(), NULL))
        abort();
    return hasher;
}

void qd_hasher_add(qd_hasher *hasher, const void *bytes, size_t size) {
    EVP_DigestUpdate(hasher, bytes, size);
}

qd_digest qd_hasher_finish(qd_hasher *hasher) {
    unsigned char bytes[32];
    EVP_DigestFinal_ex(hasher, bytes, NULL);
    EVP_MD_CTX_free(hasher);
    qd_digest digest;
    for (size_t i = 0; i < sizeof bytes; i++)
        snprintf(digest.hex + 2 * i, 3, "%02x", bytes[i]);
    return digest;
}

qd_digest qd_hash(const void *bytes, size_t size) {
    qd_hasher *hasher = qd_hasher_new();
    qd_hasher_add(hasher, bytes, size);
    return qd_hasher_finish(hasher);
}

char *qd_base64_decode(const char *text, size_t length, size_t *size) {
    char *bytes = QD_NEW(char, length + 1);
    int decoded = EVP_DecodeBlock((unsigned char *)bytes, (const unsigned char *)text, (int)length);
    for (size_t end = length; decoded > 0 && end && text[end - 1] == '='; end--)
        decoded--; /* OpenSSL counts padding as zeros */
    if (decoded < 0) {
        free(bytes);
        return NULL;
    }
    *size = (size_t)decoded;
    return bytes;
}

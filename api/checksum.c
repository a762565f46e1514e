#include "api/checksum.h"

#include <openssl/evp.h>
#include <string.h>

#include "core/base/hash.h"
#include "core/base/memory.h"

struct qd_checksum {
    EVP_MD_CTX *context;
    char *wanted;
    size_t size;
};

qd_checksum *qd_checksum_new(const char *algorithm, const char *digest, size_t length) {
    size_t size;
    char *wanted = qd_base64_decode(digest, length, &size);
    if (!wanted)
        return NULL;
    qd_checksum *checksum = QD_NEW(qd_checksum, 1);
    *checksum = (qd_checksum){EVP_MD_CTX_new(), wanted, size};
    EVP_DigestInit_ex(checksum->context, EVP_get_digestbyname(algorithm), NULL);
    return checksum;
}

void qd_checksum_add(qd_checksum *checksum, const void *bytes, size_t size) {
    if (checksum)
        EVP_DigestUpdate(checksum->context, bytes, size);
}

bool qd_checksum_matches(qd_checksum *checksum) {
    unsigned char found[EVP_MAX_MD_SIZE];
    unsigned size;
    return !checksum || (EVP_DigestFinal_ex(checksum->context, found, &size) &&
                         size == checksum->size && memcmp(found, checksum->wanted, size) == 0);
}

void qd_checksum_free(qd_checksum *checksum) {
    if (!checksum)
        return;
    EVP_MD_CTX_free(checksum->context);
    free(checksum->wanted);
    free(checksum);
}

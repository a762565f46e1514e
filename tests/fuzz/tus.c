/* Upload-Metadata. The parts are the header as it is sent, and the values of a second header, which
 * are encoded here since mutation rarely gets through Base64. */
#include <openssl/evp.h>

#include "api/tus_metadata.h"
#include "core/base/labels.h"
#include "tests/fuzz/support.h"

static json_t *read_target(const char *header) {
    qd_error err = {0};
    json_t *target = qd_tus_target(header ? header : "", &err);
    if (!accepted(target, &err))
        return NULL;
    assert(qd_json_is(target, "kind", "corpus") || qd_json_is(target, "kind", "checkpoint"));
    assert(qd_json_string(target, "name"));
    const json_t *details = json_object_get(target, "details");
    assert(!details || qd_labels_valid(json_object_get(details, "labels")));
    return target;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    qd_view input = {(const char *)bytes, size};
    QD_AUTOFREE char *raw = next_string(&input);
    json_decref(read_target(raw));

    const char *const keys[] = {"corpus", "checkpoint", "labels", "path", "format", "sha256"};
    QD_AUTOFREE char *header = NULL;
    qd_view name = {0};
    for (size_t i = 0; i < QD_COUNT(keys); i++) {
        qd_view value = next_part(&input);
        if (!value.size)
            continue;
        QD_AUTOFREE uint8_t *encoded = QD_NEW(uint8_t, 2 * value.size + 4);
        EVP_EncodeBlock(encoded, (const uint8_t *)value.bytes, (int)value.size);
        QD_AUTOFREE char *pair = qd_format("%s %s", keys[i], encoded);
        qd_list_add(&header, pair);
        name = name.size ? name : value;
    }
    json_auto_t *target = read_target(header);
    qd_view found = qd_view_member(target, "name");
    assert(!target || (found.size == name.size && qd_view_starts(name, found)));
    return 0;
}

#include "api/tus_metadata.h"

#include <string.h>

#include "api/routes.h"
#include "core/base/hash.h"
#include "core/base/json.h"
#include "core/base/memory.h"

static json_t *parse_pairs(const char *header, qd_error *err) {
    json_auto_t *pairs = json_object();
    QD_AUTOFREE char *copy = qd_format("%s", header);
    for (char *rest = *copy ? copy : NULL, *pair; (pair = strsep(&rest, ","));) {
        pair += strspn(pair, " ");
        const char *key = strsep(&pair, " ");
        size_t size = 0;
        QD_AUTOFREE char *value =
            qd_base64_decode(pair ? pair : "", pair ? strlen(pair) : 0, &size);
        if (!*key || !value || size != strlen(value) || json_object_get(pairs, key) ||
            json_object_set_new(pairs, key, json_string(value)) != 0) {
            qd_error_set(err, QD_MALFORMED,
                         "Upload-Metadata cannot be read at '%.100s'. Give each key once, with a "
                         "space and its text in Base64.",
                         key);
            return NULL;
        }
    }
    return json_incref(pairs);
}

/* Clients add keys of their own, such as filename and filetype, so unknown ones pass. */
json_t *qd_tus_target(const char *header, qd_error *err) {
    json_auto_t *pairs = parse_pairs(header, err);
    if (!pairs)
        return NULL;
    const char *corpus = qd_json_string(pairs, "corpus"),
               *checkpoint = qd_json_string(pairs, "checkpoint");
    if (!corpus == !checkpoint) {
        qd_error_set(err, QD_INVALID,
                     "Upload-Metadata must have the key 'checkpoint' or the key 'corpus', with the "
                     "name to store the upload under.");
        return NULL;
    }
    json_auto_t *options = json_pack("{sO* sO*}", "sha256", json_object_get(pairs, "sha256"),
                                     "labels", json_object_get(pairs, "labels"));
    json_object_update_new(
        options, corpus ? json_pack("{sO* sO*}", "format", json_object_get(pairs, "format"),
                                    "field", json_object_get(pairs, "field"))
                        : json_pack("{sO*}", "path", json_object_get(pairs, "path")));
    return qd_upload_target(corpus ? "corpus" : "checkpoint", corpus ? corpus : checkpoint, options,
                            err);
}

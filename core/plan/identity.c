#include "core/plan/identity.h"

#include <string.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/plan/options.h"

json_t *qd_identity_of(const json_t *input) {
    return json_pack("{s:s*, s:s*, s:s*}", "sha256", qd_json_string(input, "sha256"), "format",
                     qd_json_string(input, "format"), "field", qd_json_string(input, "field"));
}

bool qd_same_input(const json_t *first, const json_t *second) {
    json_auto_t *one = qd_identity_of(first);
    json_auto_t *other = qd_identity_of(second);
    return json_equal(one, other);
}

qd_digest qd_digest_of(const json_t *value) {
    QD_AUTOFREE char *text = json_dumps(value, JSON_SORT_KEYS);
    return qd_hash(text, strlen(text));
}

/* An option counts unless it is known not to, so that a new one cannot be forgotten here. */
qd_digest qd_fingerprint(const qd_job_options *options, const json_t *inputs) {
    static const char *const roles[] = {"checkpoint", "adapter", "corpus"};
    json_auto_t *request = qd_job_options_request(options);
    qd_job_request_drop_metadata(request);
    json_object_del(request, "evaluation");
    for (size_t i = 0; i < QD_COUNT(roles); i++) {
        json_t *input = json_copy(json_object_get(inputs, roles[i]));
        json_object_del(input, "name");
        json_object_set_new(request, roles[i], input);
    }
    if (!options->calibration.enabled)
        json_object_del(request, "corpus");
    return qd_digest_of(request);
}

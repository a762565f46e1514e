#include "core/estimate/fit.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/device/budget.h"

bool qd_job_fits(const json_t *plan, int64_t device_bytes, qd_error *err) {
    const json_t *estimate = json_object_get(plan, "estimate");
    int64_t least = qd_json_integer(estimate, "least_device_bytes");
    int64_t limit = qd_json_integer(json_object_get(plan, "request"), "memory_limit");
    int64_t offered = qd_tensor_share(device_bytes, qd_json_integer(estimate, "workspace_bytes"));
    const char *advice = qd_json_string(json_object_get(plan, "costs"), "advice");
    QD_AUTOFREE char *other_way = advice ? qd_format(", or %s", advice) : qd_format("%s", "");
    if (least > offered)
        return qd_fail(err, QD_INVALID,
                       "The job needs at least %ld bytes of device memory, and the largest device "
                       "offers %ld. Give the server a larger --device%s.",
                       least, offered, other_way);
    return !limit || least <= limit ||
           qd_fail(err, QD_INVALID,
                   "The job needs at least %ld bytes of device memory, and memory_limit is %ld. "
                   "Raise that%s.",
                   least, limit, other_way);
}

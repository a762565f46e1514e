#include "server/devices.h"

#include <string.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "server/child.h"

static bool fail_absent(const char *id, qd_error *err) {
    return qd_fail(err, QD_DEVICE,
                   "This machine has no usable device '%s'. `quantd devices` lists those it has; "
                   "name one of them with --device, or use auto.",
                   id);
}

/* Takes the device out of `present`, so that naming it twice cannot start two workers on it. */
static bool take(json_t *chosen, json_t *present, const char *id, qd_error *err) {
    size_t i;
    json_t *device;
    json_array_foreach (present, i, device)
        if (qd_json_is(device, "id", id))
            return json_array_append(chosen, device) == 0 && json_array_remove(present, i) == 0;
    json_array_foreach (chosen, i, device)
        if (qd_json_is(device, "id", id))
            return true;
    return fail_absent(id, err);
}

static bool choose(json_t *chosen, json_t *present, const char *wanted, qd_error *err) {
    static const char prefix[] = "cuda:";
    const size_t prefix_length = sizeof prefix - 1;
    bool automatic = strcmp(wanted, "auto") == 0;
    if (automatic || strcmp(wanted, "cuda") == 0) {
        size_t i;
        json_t *device;
        json_array_foreach (present, i, device)
            if (!qd_json_is(device, "id", "cpu"))
                json_array_append(chosen, device);
        return json_array_size(chosen) || take(chosen, present, automatic ? "cpu" : wanted, err);
    }
    if (strncmp(wanted, prefix, prefix_length) != 0)
        return take(chosen, present, wanted, err);

    QD_AUTOFREE char *numbers = qd_format("%s", wanted + prefix_length);
    for (char *rest = numbers; rest;) {
        QD_AUTOFREE char *id = qd_format("%s%s", prefix, strsep(&rest, ","));
        if (!take(chosen, present, id, err))
            return false;
    }
    return true;
}

json_t *qd_devices_choose(const char *wanted, qd_error *err) {
    json_auto_t *present = qd_child_ask((const char *[]){"quantd", "devices", NULL}, err);
    json_auto_t *chosen = json_array();
    return present && choose(chosen, present, wanted, err) ? json_incref(chosen) : NULL;
}

#include "core/device/device_list.h"

#include <string.h>

#include "core/base/memory.h"

json_t *qd_device_list_split(const char *list) {
    if (!list || !strchr(list, ':'))
        return json_pack("[s*]", list);
    json_t *ids = json_array();
    QD_AUTOFREE char *copy = qd_format("%s", list);
    char *rest = copy, *kind = strsep(&rest, ":");
    while (rest)
        json_array_append_new(ids, json_sprintf("%s:%s", kind, strsep(&rest, ",")));
    return ids;
}

char *qd_device_list_join(const json_t *ids) {
    char *list = NULL;
    for (size_t i = 0; i < json_array_size(ids); i++) {
        const char *id = json_string_value(json_array_get(ids, i));
        QD_AUTOFREE char *before = list;
        list = before ? qd_format("%s,%s", before, strchr(id, ':') + 1) : qd_format("%s", id);
    }
    return list;
}

bool qd_device_list_has(const char *list, const char *id) {
    json_auto_t *ids = qd_device_list_split(list);
    for (size_t i = 0; i < json_array_size(ids); i++)
        if (strcmp(json_string_value(json_array_get(ids, i)), id) == 0)
            return true;
    return false;
}

#include "core/base/json_limits.h"

#include "core/base/file.h"
#include "core/base/json.h"

size_t qd_json_count(qd_view text) {
    size_t count = 1;
    bool quoted = false;
    for (size_t i = 0; i < text.size; i++) {
        char byte = text.bytes[i];
        quoted ^= byte == '"';
        if (quoted)
            i += byte == '\\';
        else
            count += byte == ',' || byte == '[' || byte == '{';
    }
    return count;
}

json_t *qd_json_load_within(const char *path, size_t flags, size_t limit, qd_error *err) {
    enum { COUNTED_BYTES = 128 << 20 }; /* qd_json_load refuses more */
    qd_mapping file;
    if (!qd_mapping_open(&file, path, err))
        return NULL;
    size_t count = qd_json_count(
        (qd_view){(const char *)file.bytes, file.size > COUNTED_BYTES ? 0 : file.size});
    qd_mapping_close(&file);
    if (count <= limit)
        return qd_json_load(path, flags, err);
    qd_error_set(err, QD_TOO_LARGE, "%s is over the limit of %zu JSON values. Download it again.",
                 qd_path_name(path), limit);
    return NULL;
}

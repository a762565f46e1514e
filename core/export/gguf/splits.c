#include "core/export/gguf/splits.h"

#include <stdio.h>

#include "core/base/json.h"
#include "core/export/gguf.h"

qd_name qd_gguf_file_name(int32_t index, int32_t count) {
    qd_name name = {QD_GGUF_FILE};
    if (count > 1)
        snprintf(name.text, sizeof name.text, "model-%05d-of-%05d.gguf", index + 1, count);
    return name;
}

/* What the name of a first split says, or else 0. */
static int32_t count_in(const char *name) {
    const char *digits = strrchr(name, '-');
    long count = digits ? strtol(digits + 1, NULL, 10) : 0;
    bool fits = count > 1 && count <= UINT16_MAX;
    return fits && strcmp(name, qd_gguf_file_name(0, (int32_t)count).text) == 0 ? (int32_t)count
                                                                                : 0;
}

static bool note_count(void *context, const char *name, qd_error *err) {
    (void)err;
    int32_t *count = context;
    *count = QD_MAX(*count, count_in(name));
    return true;
}

int32_t qd_gguf_file_count(const char *folder) {
    int32_t count = 1;
    qd_error ignored; /* opening model.gguf will say it */
    qd_folder_list(folder, note_count, &count, &ignored);
    return count;
}

const char *qd_gguf_first_file(const json_t *files) {
    for (size_t i = 0; i < json_array_size(files); i++) {
        const char *path = qd_json_string(json_array_get(files, i), "path");
        if (path && count_in(path))
            return path;
    }
    return QD_GGUF_FILE;
}

void qd_gguf_describe_split(qd_gguf_header *header, int32_t index, int32_t count, size_t tensors) {
    qd_gguf_set_u16(header, "split.no", index);
    qd_gguf_set_u16(header, "split.count", count);
    qd_gguf_set_i32(header, "split.tensors.count", (int32_t)tensors);
}

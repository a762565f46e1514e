#include "core/store/blobs.h"

#include <errno.h>
#include <unistd.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/store/database.h"

static const char find_reference[] = "SELECT 1 FROM files WHERE sha256 = ?1 LIMIT 1";

char *qd_blob_path(const qd_store *store, const json_t *file) {
    return qd_format("%s/files/%s", store->folder, qd_json_string(file, "sha256"));
}

bool qd_blobs_adopt(qd_store *store, const char *folder, const json_t *files, qd_error *err) {
    size_t i;
    const json_t *file;
    json_array_foreach (files, i, file) {
        const char *path = qd_json_string(file, "path");
        QD_AUTOFREE char *source = qd_format("%s/%s", folder, path);
        QD_AUTOFREE char *blob = qd_blob_path(store, file);
        if (link(source, blob) != 0 && errno != EEXIST)
            return qd_fail_errno(err, "Cannot store %s", path);
        if (i + 1 == json_array_size(files))
            return qd_folder_sync_for(blob, err);
    }
    return true;
}

void qd_blobs_release(qd_store *store, const json_t *files) {
    size_t i;
    const json_t *file;
    json_array_foreach (files, i, file) {
        /* What a failure leaves here goes at the next start. */
        json_auto_t *references = qd_db_query(store, &(qd_error){0}, find_reference, "[s]",
                                              qd_json_string(file, "sha256"));
        QD_AUTOFREE char *blob = qd_blob_path(store, file);
        if (references && !json_array_size(references))
            unlink(blob);
    }
}

bool qd_blobs_sweep(qd_store *store, qd_error *err) {
    return qd_db_sweep(store, "files", find_reference, err);
}

#include "core/job/terms.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/job/options.h"

enum { PIECES = 256, PIECE_BYTES = 16 << 10 };

typedef struct {
    const char *folder;
    json_t *terms;
} listing;

/* A small file is hashed whole. A large one is known by its size and by pieces from all over it,
 * since reading a whole checkpoint would hold up every start. */
static bool add_file(void *context, const char *relative, qd_error *err) {
    const listing *list = context;
    QD_AUTOFREE char *path = qd_format("%s/%s", list->folder, relative);
    qd_mapping file;
    if (!qd_mapping_open(&file, path, err))
        return false;
    qd_hasher *hasher = qd_hasher_new();
    for (size_t at = 0; at < file.size; at += QD_MAX(file.size / PIECES, PIECE_BYTES)) {
        size_t size = QD_MIN(file.size - at, PIECE_BYTES);
        qd_hasher_add(hasher, file.bytes + at, size);
        qd_mapping_evict(file.bytes, at + size);
    }
    QD_AUTOFREE char *key = qd_format("inputs/%s", relative);
    json_object_set_new(list->terms, key,
                        json_sprintf("%zu %s", file.size, qd_hasher_finish(hasher).hex));
    qd_mapping_close(&file);
    return true;
}

/* Texts, by an option's path or an input's. Options that change no result are left out. */
static json_t *terms_of(const qd_worker *w) {
    json_auto_t *request = qd_options_nest(w->options);
    qd_options_drop_outward(request);
    json_auto_t *terms = qd_options_read(request, w->err);
    json_object_update(terms, json_object_get(w->plan, "inputs"));
    const char *key;
    json_t *value;
    json_object_foreach (terms, key, value) {
        QD_AUTOFREE char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_SORT_KEYS);
        json_object_set_new(terms, key, json_string(text));
    }
    QD_AUTOFREE char *inputs = qd_worker_path(w, "inputs");
    if (!terms || !qd_folder_walk(inputs, add_file, &(listing){inputs, terms}, w->err))
        return NULL;
    /* That is another job's diagnostics, which may grow while its prior stays the same. */
    json_object_del(terms, "inputs/prior");
    return json_incref(terms);
}

/* A key of `these` that has another value in `those`, or NULL. */
static const char *first_change(json_t *these, const json_t *those) {
    const char *key;
    const json_t *value;
    json_object_foreach (these, key, value)
        if (!json_equal(value, json_object_get(those, key)))
            return key;
    return NULL;
}

static bool stop(void *context, const char *relative, qd_error *err) {
    (void)context, (void)relative, (void)err;
    return false;
}

static bool has_files(const qd_worker *w, const char *name) {
    QD_AUTOFREE char *folder = qd_worker_path(w, name);
    return qd_path_exists(folder) && !qd_folder_walk(folder, stop, NULL, w->err);
}

bool qd_terms_keep(const qd_worker *w) {
    QD_AUTOFREE char *path = qd_worker_path(w, "terms.json");
    json_auto_t *now = terms_of(w);
    if (!now)
        return false;
    bool begun = w->diagnostics_revision || has_files(w, "work") || has_files(w, "artifact");
    if (!begun || !qd_path_exists(path))
        return qd_json_save(path, now, w->err);
    json_auto_t *before = qd_json_load(path, 0, w->err);
    if (!before)
        return false;
    const char *changed = first_change(now, before);
    changed = changed ? changed : first_change(before, now);
    return !changed || qd_fail(w->err, QD_CONFLICT,
                               "%.300s has changed since the work in this job's folder was done. "
                               "Put it back, or start a new job.",
                               changed);
}

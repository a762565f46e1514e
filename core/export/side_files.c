#include "core/export/side_files.h"

#include "core/base/memory.h"
#include "core/base/model_files.h"
#include "core/export/card.h"
#include "core/export/config_text.h"

/* An adapter may bring a tokenizer and a generation config, which then replace the base's. */
static const char *folder_with(qd_origin origin, const char *path) {
    if (qd_model_file_is_tokenizer(path))
        return qd_origin_tokenizer_folder(origin);
    return strcmp(path, "generation_config.json") == 0 ? qd_origin_generation_folder(origin) : NULL;
}

/* NULL if it is not taken. An adapter's card is PEFT's form, with the path of its base in it. */
static char *name_in_artifact(qd_origin origin, const char *folder, const char *path,
                              const json_t *taken) {
    const char *owner = folder_with(origin, path);
    if (owner)
        return strcmp(owner, folder) == 0 ? qd_format("%s", path) : NULL;
    if (strcasecmp(path, "README.md") == 0)
        return folder == origin.folder ? qd_format(QD_SOURCE_CARD) : NULL;
    if (!json_object_get(taken, path))
        return qd_format("%s", path);
    return qd_model_file_is_document(path) ? qd_format("%s.adapter", path) : NULL;
}

static bool add_folder(json_t *copies, qd_origin origin, const char *folder, qd_error *err) {
    qd_model_files files;
    if (!qd_model_files_of_folder(&files, folder, err))
        return false;
    const char *path;
    json_t *role;
    json_object_foreach (files.kept, path, role) {
        QD_AUTOFREE char *name = json_integer_value(role) == QD_FILE_COPIED
                                     ? name_in_artifact(origin, folder, path, copies)
                                     : NULL;
        QD_AUTOFREE char *from = qd_format("%s/%s", folder, path);
        if (name)
            json_object_set_new(copies, name, json_string_nocheck(from));
    }
    qd_model_files_free(&files);
    return true;
}

json_t *qd_side_files(qd_origin origin, qd_error *err) {
    json_auto_t *copies = json_object();
    return add_folder(copies, origin, origin.folder, err) &&
                   (!origin.adapter || add_folder(copies, origin, origin.adapter, err))
               ? json_incref(copies)
               : NULL;
}

static bool copy(const char *from, const char *to, qd_error *err) {
    qd_mapping file;
    if (!qd_mapping_open(&file, from, err))
        return false;
    qd_view content = {(const char *)file.bytes, file.size};
    qd_text clean = {0};
    if (qd_model_file_is_config(qd_path_name(from))) {
        qd_config_text_add_public(&clean, content);
        content = qd_text_view(&clean);
    }
    bool ok = qd_folder_make_for(to, err) && qd_file_write(to, content.bytes, content.size, err);
    free(clean.bytes);
    qd_mapping_close(&file);
    return ok;
}

bool qd_side_files_copy(qd_origin origin, const char *folder, qd_error *err) {
    json_auto_t *copies = qd_side_files(origin, err);
    const char *name;
    json_t *from;
    json_object_foreach (copies, name, from) {
        QD_AUTOFREE char *to = qd_format("%s/%s", folder, name);
        if (!copy(json_string_value(from), to, err))
            return false;
    }
    return copies;
}

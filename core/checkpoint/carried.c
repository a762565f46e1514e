#include "core/checkpoint/carried.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/base/model_files.h"
#include "core/checkpoint/adapter.h"
#include "core/checkpoint/inventory.h"

static void list(qd_checkpoint *source, const qd_tensors *tensors) {
    for (const qd_tensor *t = tensors->items; t && t < tensors->items + tensors->count; t++) {
        json_array_append_new(source->carried, json_string(t->name));
        source->carried_bytes += (int64_t)t->size;
    }
}

/* Whether most of it is the model's own tensors, as in "model copy.safetensors". */
static bool is_another_copy(const qd_checkpoint *source, const qd_tensors *side) {
    size_t own = 0, all = 0;
    for (const qd_tensor *t = side->items; t && t < side->items + side->count; t++) {
        QD_AUTOFREE char *name = qd_name_plain(&source->weights.arch, t->name);
        bool known = qd_tensors_find(&source->tensors, name) ||
                     qd_tensors_find(&source->stored, t->name) ||
                     (source->adapter && qd_tensors_find(&source->adapter->stored, t->name));
        own += known ? t->size : 0;
        all += t->size;
    }
    return own > all / 2;
}

static bool has_side_file(const qd_checkpoint *source, const char *name) {
    for (size_t i = 0; i < json_array_size(source->side_files); i++)
        if (strcmp(qd_path_name(json_string_value(json_array_get(source->side_files, i))), name) ==
            0)
            return true;
    return false;
}

/* No loader of the model opens such a file, so a bad one is no reason to refuse the model. */
static void add_side_file(qd_checkpoint *source, const char *folder, const char *name) {
    QD_AUTOFREE char *path = qd_format("%s/%s", folder, name);
    qd_tensors side = {0};
    qd_error problem;
    if (!qd_tensors_add_file(&side, path, &problem)) {
        json_array_append_new(source->warnings,
                              json_sprintf("A file is left out. %s", problem.message));
    } else if (is_another_copy(source, &side) || has_side_file(source, name)) {
        json_array_append_new(
            source->warnings,
            json_sprintf("%s is left out, as another version of weights that are taken.", name));
    } else {
        json_array_append_new(source->side_files, json_string_nocheck(path));
        list(source, &side);
    }
    qd_tensors_close(&side);
}

bool qd_carried_find(qd_checkpoint *source, const char *folder, const json_t *weight_files,
                     qd_error *err) {
    qd_model_files files;
    if (!qd_model_files_of_folder(&files, folder, err))
        return false;
    const char *name;
    json_t *role;
    json_object_foreach (files.kept, name, role)
        if (qd_name_ends(name, ".safetensors") && !json_object_get(weight_files, name) &&
            strcmp(name, QD_ADAPTER_WEIGHTS) != 0)
            add_side_file(source, folder, name);
    qd_model_files_free(&files);
    return true;
}

static int by_text(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

void qd_carried_list(qd_checkpoint *source) {
    enum { NAMED = 8 };
    list(source, &source->unused);
    json_auto_t *found = source->carried;
    size_t count = json_array_size(found);
    QD_AUTOFREE const char **names = QD_NEW(const char *, count);
    for (size_t i = 0; i < count; i++)
        names[i] = json_string_value(json_array_get(found, i));
    qsort(names, count, sizeof *names, by_text); /* a folder's files come in any order */
    source->carried = json_array();
    QD_AUTOFREE char *some = NULL;
    for (size_t i = 0; i < count; i++) {
        json_array_append_new(source->carried, json_string(names[i]));
        if (i < NAMED)
            qd_list_add(&some, names[i]);
    }
    QD_AUTOFREE char *rest = count > NAMED ? qd_format(" and %zu more", count - NAMED) : NULL;
    if (count)
        json_array_append_new(source->warnings,
                              json_sprintf("The forward pass does not use these tensors, so they "
                                           "are carried over unchanged: %s%s.",
                                           some, rest ? rest : ""));
}

const char *qd_carried_weight(const qd_checkpoint *source) {
    size_t i;
    json_t *name;
    json_array_foreach (source->carried, i, name)
        if (!qd_name_is_buffer(json_string_value(name)))
            return json_string_value(name);
    return NULL;
}

char *qd_carried_file(const qd_checkpoint *source) {
    char *name = qd_format("%s", "extra.safetensors");
    for (int number = 2; has_side_file(source, name); number++) {
        free(name);
        name = qd_format("extra-%d.safetensors", number);
    }
    return name;
}

bool qd_checkpoint_carry(const qd_checkpoint *source, const char *to_folder, qd_error *err) {
    size_t i;
    json_t *from;
    json_array_foreach (source->side_files, i, from) {
        QD_AUTOFREE char *to = qd_format("%s/%s", to_folder, qd_path_name(json_string_value(from)));
        if (!qd_file_copy(json_string_value(from), to, err))
            return false;
    }
    QD_AUTOFREE char *name = qd_carried_file(source);
    QD_AUTOFREE char *path = qd_format("%s/%s", to_folder, name);
    json_auto_t *metadata = json_pack("{s:s}", "format", "pt");
    return !source->unused.count ||
           qd_safetensors_write(path, source->unused.items, source->unused.count, metadata, err);
}

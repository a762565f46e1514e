#include "core/text/template/sources.h"

#include <fnmatch.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/json_limits.h"
#include "core/base/memory.h"

#define NAMED "additional_chat_templates"

enum { MAX_TOTAL_MIB = 16 };

typedef struct {
    const char *folder;
    json_t *sources;
    size_t bytes;
} gathering;

static bool add_file(gathering *g, const char *name, const char *relative, qd_error *err) {
    QD_AUTOFREE char *path = qd_format("%s/%s", g->folder, relative);
    qd_mapping file;
    if (!qd_path_exists(path))
        return true;
    if (!qd_mapping_open(&file, path, err))
        return false;
    g->bytes += file.size;
    bool ok = (qd_mapping_check_present(file, err) || qd_fail_within(err, "%s", relative)) &&
              (g->bytes <= MAX_TOTAL_MIB << 20 ||
               qd_fail(err, QD_TOO_LARGE, "The chat templates are over the limit of %d MiB in all.",
                       MAX_TOTAL_MIB));
    if (ok)
        json_object_set_new(g->sources, name,
                            json_stringn_nocheck((const char *)file.bytes, file.size));
    qd_mapping_close(&file);
    return ok;
}

static bool add_named_file(void *context, const char *file, qd_error *err) {
    if (fnmatch("*.jinja", file, FNM_PATHNAME | FNM_PERIOD) != 0)
        return true;
    QD_AUTOFREE char *name = qd_format("%.*s", (int)(strrchr(file, '.') - file), file);
    QD_AUTOFREE char *relative = qd_format(NAMED "/%s", file);
    return add_file(context, name, relative, err);
}

static void add_text(json_t *sources, const char *name, json_t *text) {
    if (name && json_is_string(text))
        json_object_set(sources, name, text);
}

/* "chat_template" is one template, a list of {"name", "template"}, or an object by name. */
static void add_configured(json_t *sources, const json_t *config) {
    json_t *given = json_object_get(config, "chat_template"), *entry;
    const char *name;
    size_t i;
    add_text(sources, "default", given);
    json_array_foreach (given, i, entry)
        add_text(sources, qd_json_string(entry, "name"), json_object_get(entry, "template"));
    json_object_foreach (given, name, entry)
        add_text(sources, name, entry);
}

json_t *qd_chat_sources(const char *folder, const json_t *config, qd_error *err) {
    json_auto_t *sources = json_object();
    gathering g = {.folder = folder, .sources = sources};
    QD_AUTOFREE char *named = qd_format("%s/" NAMED, folder);
    if (!add_file(&g, "default", "chat_template.jinja", err) ||
        (qd_path_exists(named) && !qd_folder_walk(named, add_named_file, &g, err)))
        return NULL;
    if (!json_object_size(sources))
        add_configured(sources, config);
    QD_AUTOFREE char *older = qd_format("%s/chat_template.json", folder);
    if (json_object_size(sources) || !qd_path_exists(older))
        return json_incref(sources);
    json_auto_t *processor =
        qd_json_load_within(older, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, QD_JSON_SETTINGS, err);
    add_configured(sources, processor);
    return processor ? json_incref(sources) : NULL;
}

#include "core/base/model_files.h"

#include <errno.h>
#include <fnmatch.h>
#include <fts.h>
#include <string.h>
#include <sys/stat.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/json_limits.h"
#include "core/base/memory.h"

#define SINGLE "model.safetensors"
#define INDEX SINGLE ".index.json"
#define GENERATE "custom_generate/generate.py" /* transformers finds it by this name */

enum { LONGEST_MODULE = 256 };

// clang-format off
static const char *const sources[] = {"config.json", "adapter_config.json", "*.safetensors", NULL};

/* Another copy of the weights, a trainer's state, and shards, which count only in an index. */
static const char *const other_weights[] = {
    "consolidated*.safetensors", "optimizer*.safetensors", "scheduler*.safetensors",
    "*[0-9]-of-[0-9]*.safetensors", NULL};

static const char *const tokenizer_files[] = {
    "tokenizer.json", "tokenizer.[0-9]*.json", "tokenizer_config.json", "special_tokens_map.json",
    "added_tokens.json", "vocab.json", "vocab.txt", "merges.txt", "tekken.json", "*.tiktoken",
    "tokenizer.model", "tokenizer.model.v[0-9]*", "tiktoken.model", "spiece.model",
    "sentencepiece.bpe.model",
    "chat_template.jinja", "chat_template.json", "additional_chat_templates/*.jinja", NULL};

static const char *const loader_files[] = {
    "generation_config.json",
    "preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json",
    GENERATE, "custom_generate/requirements.txt",
    /* sentence-transformers' */
    "modules.json", "config_sentence_transformers.json", "sentence_bert_config.json",
    "[0-9]_Pooling/config.json", NULL};

/* Licences, notices and cards, without their extensions. The second list has to be in capitals,
 * which tells LICENSE_MODEL from license_key. */
static const char *const documents[] = {
    "licen[cs]e", "notice", "copying", "copyright", "readme", "readme[-_]??", "model_card",
    "*use[-_ ]policy", "licenses/?*", NULL};
static const char *const capital_documents[] = {"*LICEN[CS]E*", "*NOTICE*", "COPYING*", NULL};
static const char *const document_extensions[] = {
    ".md", ".txt", ".rst", ".pdf", ".html", ".docx", ".apache*", ".mit", ".[0-9]", NULL};
// clang-format on

/* A wildcard matches neither a slash nor a hidden name. */
static bool is_among(const char *path, const char *const *patterns, int flags) {
    while (*patterns && fnmatch(*patterns, path, FNM_PATHNAME | FNM_PERIOD | flags) != 0)
        patterns++;
    return *patterns;
}

bool qd_model_file_is_config(const char *path) {
    return fnmatch("*config.json", path, FNM_PATHNAME) == 0;
}

bool qd_model_file_is_tokenizer(const char *path) {
    return is_among(path, tokenizer_files, 0);
}

bool qd_model_file_is_document(const char *path) {
    const char *dot = strrchr(qd_path_name(path), '.'), *extension = dot ? dot : strchr(path, '\0');
    QD_AUTOFREE char *stem = qd_format("%.*s", (int)(extension - path), path);
    return (!*extension || is_among(extension, document_extensions, FNM_CASEFOLD)) &&
           (is_among(stem, documents, FNM_CASEFOLD) || is_among(stem, capital_documents, 0));
}

static qd_file_role role_by_name(const char *path) {
    if (is_among(path, sources, 0))
        return is_among(path, other_weights, 0) ? QD_FILE_LEFT_OUT : QD_FILE_SOURCE;
    bool copied = is_among(path, loader_files, 0) || qd_model_file_is_tokenizer(path) ||
                  qd_model_file_is_document(path);
    return copied ? QD_FILE_COPIED : QD_FILE_LEFT_OUT;
}

static bool is_code(const char *path) {
    return fnmatch("*.py", path, 0) == 0;
}

bool qd_model_file_may_matter(const char *path) {
    bool hidden = *path == '.' || strstr(path, "/.");
    /* An index may give its shards any names. */
    return !hidden && (!strchr(path, '/') || is_code(path) || role_by_name(path));
}

typedef struct {
    const json_t *listing;
    qd_text_reader *read;
    void *context;
    json_t *kept;
    json_t *code; /* the paths of the kept code, in the order in which they were reached */
} choosing;

static void keep(choosing *c, const char *path, qd_file_role role) {
    if (!json_object_get(c->listing, path) || json_object_get(c->kept, path) ||
        !qd_model_file_may_matter(path))
        return;
    if (json_object_set_new(c->kept, path, json_integer(role)) == 0 && is_code(path))
        json_array_append_new(c->code, json_string(path));
}

/* One that cannot be parsed names no other file, and is refused by whatever opens it. */
static bool read_json(const choosing *c, const char *path, size_t limit, json_t **value,
                      qd_error *err) {
    QD_AUTOFREE char *text = c->read(c->context, path, err);
    if (text && qd_json_count(qd_view_of(text)) <= limit)
        *value = qd_json_parse(text, strlen(text), QD_JSON_PYTHON | JSON_ALLOW_NUL, path,
                               &(qd_error){0});
    return text;
}

/* Saving a model in one file over its shards deletes them, and leaves their index. */
static bool keep_shards(choosing *c, qd_error *err) {
    json_auto_t *index = NULL;
    if (!json_object_get(c->listing, INDEX))
        return true;
    if (!read_json(c, INDEX, QD_JSON_LIST, &index, err))
        return false;
    json_auto_t *shards = json_object();
    const char *name;
    json_t *value;
    json_object_foreach (json_object_get(index, "weight_map"), name, value) {
        const char *shard = json_string_value(value);
        /* Opening the model refuses a name that is not a plain one. */
        if (!shard || !*shard || *shard == '.' || strchr(shard, '/'))
            continue;
        if (!json_object_get(c->listing, shard))
            return json_object_get(c->listing, SINGLE) ||
                   qd_fail(err, QD_INVALID,
                           "The shard %.300s is missing. The model's folder needs every file "
                           "that " INDEX " names.",
                           shard);
        json_object_set_new(shards, shard, json_integer(QD_FILE_SOURCE));
    }
    keep(c, INDEX, QD_FILE_SOURCE);
    json_object_update(c->kept, shards);
    return true;
}

/* The module a.b is a/b.py or a/b/__init__.py, and importing it also runs a/__init__.py. */
static void keep_module(choosing *c, const char *folder, qd_view module) {
    if (module.size > LONGEST_MODULE)
        return;
    QD_AUTOFREE char *path = qd_format("%s%.*s", folder, (int)module.size, module.bytes);
    for (char *at = path + strlen(folder); *at;) {
        at += strcspn(at, ".");
        QD_AUTOFREE char *package = qd_format("%.*s/__init__.py", (int)(at - path), path);
        keep(c, package, QD_FILE_COPIED);
        if (*at)
            *at++ = '/';
    }
    QD_AUTOFREE char *file = qd_format("%s.py", path);
    keep(c, file, QD_FILE_COPIED);
}

/* Its entries are "module.Class" or "org/repository--module.Class", alone or in lists. */
static void keep_auto_map(choosing *c, json_t *map) {
    size_t i;
    const char *key, *entry = json_string_value(map);
    json_t *value;
    json_object_foreach (map, key, value)
        keep_auto_map(c, value);
    json_array_foreach (map, i, value)
        keep_auto_map(c, value);
    if (entry && strstr(entry, "--"))
        entry = strstr(entry, "--") + 2;
    if (entry && strchr(entry, '.'))
        keep_module(c, "",
                    qd_view_cut(qd_view_of(entry), 0, (size_t)(strrchr(entry, '.') - entry)));
}

static bool keep_named_code(choosing *c, qd_error *err) {
    const char *path;
    json_t *entry;
    json_object_foreach ((json_t *)c->listing, path, entry) {
        json_auto_t *config = NULL;
        if (!json_object_get(c->kept, path) || !qd_model_file_is_config(path))
            continue;
        if (!read_json(c, path, QD_JSON_SETTINGS, &config, err))
            return false;
        keep_auto_map(c, json_object_get(config, "auto_map"));
    }
    return true;
}

/* The next dotted name of a Python statement, which is empty at the statement's end. */
static qd_view next_name(const char **at, bool *in_brackets) {
    for (; **at && (*in_brackets || !strchr("\n;", **at)); ++*at) {
        size_t size = strcspn(*at, " \t\r\n,;()#\\");
        if (size) {
            *at += size;
            return (qd_view){*at - size, size};
        }
        if (**at == '#')
            *at += strcspn(*at, "\n") - 1;
        else if (**at == '\\')
            *at += strspn(*at + 1, "\r\n");
        else if (strchr("()", **at))
            *in_brackets = **at == '(';
    }
    return (qd_view){"", 0};
}

/* Reads what follows `from`. In `from .a import b`, b may be a module too. */
static void keep_import(choosing *c, const char *importer, const char **at) {
    bool in_brackets = false;
    qd_view module = next_name(at, &in_brackets);
    size_t dots = strspn(module.bytes, "."), end = strlen(importer) + 1;
    for (size_t up = 0; up < dots; up++) {
        if (!end)
            return;
        const char *slash = memrchr(importer, '/', end - 1);
        end = slash ? (size_t)(slash - importer) + 1 : 0;
    }
    if (!dots)
        return;
    module = qd_view_from(module, dots);
    QD_AUTOFREE char *folder = qd_format("%.*s", (int)end, importer);
    keep_module(c, folder, module);
    for (qd_view name; module.size < LONGEST_MODULE && (name = next_name(at, &in_brackets)).size;) {
        QD_AUTOFREE char *inner = qd_format("%.*s%s%.*s", (int)module.size, module.bytes,
                                            module.size ? "." : "", (int)name.size, name.bytes);
        keep_module(c, folder, qd_view_of(inner));
    }
}

/* Only relative imports count, since transformers runs the code as a package of its own. */
static bool keep_imports(choosing *c, qd_error *err) {
    for (size_t i = 0; i < json_array_size(c->code); i++) {
        const char *path = json_string_value(json_array_get(c->code, i));
        QD_AUTOFREE char *text = c->read(c->context, path, err);
        if (!text)
            return false;
        for (const char *at = text + qd_byte_order_mark(text, strlen(text)); *at;) {
            at += strspn(at, " \t\r\n;");
            if (strncmp(at, "from", 4) == 0 && strspn(at + 4, " \t.")) {
                at += 4;
                keep_import(c, path, &at);
            }
            at += strcspn(at, "\n;");
        }
    }
    return true;
}

static int by_name(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* A name that is not UTF-8 cannot go into JSON as it is. */
static json_t *printable(const char *name) {
    json_t *string = json_string(name);
    QD_AUTOFREE char *ascii = qd_format("%s", name);
    for (char *at = ascii; *at; at++)
        if ((unsigned char)*at > '~')
            *at = '?';
    return string ? string : json_string(ascii);
}

static json_t *left_out_of(const choosing *c) {
    json_auto_t *tops = json_object(); /* the top folders that have a kept file */
    json_auto_t *names = json_object();
    const char *path;
    json_t *value;
    json_object_foreach (c->kept, path, value)
        json_object_setn_nocheck(tops, path, strcspn(path, "/") + 1, json_true());
    json_object_foreach ((json_t *)c->listing, path, value) {
        size_t top = strcspn(path, "/") + 1;
        bool whole = path[top - 1] && !json_object_getn(tops, path, top);
        if (!json_object_get(c->kept, path))
            json_object_setn_nocheck(names, path, whole ? top : strlen(path), json_true());
    }
    size_t count = 0;
    QD_AUTOFREE const char **sorted = QD_NEW(const char *, json_object_size(names));
    json_object_foreach (names, path, value)
        sorted[count++] = path;
    qsort(sorted, count, sizeof *sorted, by_name);
    json_t *left_out = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(left_out, printable(sorted[i]));
    return left_out;
}

bool qd_model_files_choose(qd_model_files *files, const json_t *listing, qd_text_reader *read,
                           void *context, qd_error *err) {
    json_auto_t *kept = json_object();
    json_auto_t *code = json_array();
    choosing c = {.listing = listing, .read = read, .context = context, .kept = kept, .code = code};
    *files = (qd_model_files){0};
    const char *path;
    json_t *entry;
    json_object_foreach ((json_t *)listing, path, entry) {
        qd_file_role role = role_by_name(path);
        if (role)
            keep(&c, path, role);
    }
    if (!keep_shards(&c, err) || !keep_named_code(&c, err) || !keep_imports(&c, err))
        return false;
    *files = (qd_model_files){.kept = json_incref(kept), .left_out = left_out_of(&c)};
    return true;
}

static char *read_in_folder(void *folder, const char *relative, qd_error *err) {
    enum { MAX_BYTES = 128 << 20 };
    QD_AUTOFREE char *path = qd_format("%s/%s", (const char *)folder, relative);
    struct stat status;
    if (stat(path, &status) != 0 || status.st_size <= MAX_BYTES)
        return qd_file_read_text(path, err);
    qd_error_set(err, QD_TOO_LARGE, "%s is over the limit of %d MiB for a config or for code.",
                 relative, MAX_BYTES >> 20);
    return NULL;
}

bool qd_model_files_of_folder(qd_model_files *files, const char *folder, qd_error *err) {
    enum { DEEPEST = 4 }; /* ample for a model's code, and spares most of a tree of logs */
    *files = (qd_model_files){0};
    QD_AUTOFREE char *root = qd_format("%s/.", folder);
    FTS *tree = fts_open((char *[]){root, NULL}, FTS_LOGICAL, NULL);
    if (!tree)
        return qd_fail_errno(err, "Cannot list %s", qd_path_name(folder));
    json_auto_t *listing = json_object();
    bool ok = true;
    for (FTSENT *entry; ok && (entry = fts_read(tree));) {
        if (entry->fts_level == FTS_ROOTLEVEL) {
            errno = entry->fts_errno;
            ok = !errno || qd_fail_errno(err, "Cannot list %s", qd_path_name(folder));
            continue;
        }
        bool passed =
            entry->fts_info == FTS_DNR ||
            (entry->fts_info == FTS_D && (*entry->fts_name == '.' || entry->fts_level == DEEPEST));
        QD_AUTOFREE char *path =
            qd_format("%s%s", entry->fts_path + strlen(root) + 1, passed ? "/" : "");
        if (passed)
            fts_set(tree, entry, FTS_SKIP);
        /* A link that leads nowhere must fail when it is opened, and not just be absent. */
        if (passed || entry->fts_info == FTS_F || entry->fts_info == FTS_SLNONE)
            json_object_set_new_nocheck(listing, path, json_true());
    }
    fts_close(tree);
    return ok && qd_model_files_choose(files, listing, read_in_folder, (void *)folder, err);
}

void qd_model_files_free(qd_model_files *files) {
    json_decref(files->kept);
    json_decref(files->left_out);
    *files = (qd_model_files){0};
}

qd_file_role qd_model_files_role(const qd_model_files *files, const char *path) {
    return (qd_file_role)qd_json_integer(files->kept, path);
}

char *qd_left_out_sentence(const json_t *left_out) {
    enum { NAMED = 20 };
    size_t count = json_array_size(left_out);
    QD_AUTOFREE char *list = NULL;
    for (size_t i = 0; i < count && i < NAMED; i++)
        qd_list_add(&list, json_string_value(json_array_get(left_out, i)));
    if (count > NAMED)
        return qd_format("No loader needs these, so they are left out: %s and %zu more.", list,
                         count - NAMED);
    return list ? qd_format("No loader needs these, so they are left out: %s.", list) : NULL;
}

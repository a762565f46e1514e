#include "server/remote/source.h"

#include <fnmatch.h>
#include <string.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/json_limits.h"
#include "core/base/memory.h"
#include "core/base/model_files.h"
#include "core/checkpoint/adapter_config.h"
#include "core/checkpoint/identity.h"
#include "core/store/names.h"
#include "core/store/stage.h"

enum { MAX_TEXT_BYTES = 128 << 20 };
#define MAX_FILE_BYTES ((json_int_t)4 << 40)

#define SINGLE "model.safetensors"
#define INDEX SINGLE ".index.json"

bool qd_listing_add(json_t *listing, json_t *entry, qd_error *err) {
    if (entry)
        json_object_set_new(listing, qd_json_string(entry, "path"), entry);
    return json_object_size(listing) <= QD_MAX_LISTED ||
           qd_fail(err, QD_TOO_LARGE, "The source has over %d files. Name the model's own folder.",
                   QD_MAX_LISTED);
}

static bool check_entry(const json_t *entry, qd_error *err) {
    const char *path = qd_json_string(entry, "path");
    json_int_t size = qd_json_integer(entry, "bytes");
    return qd_relative_path_check(path, err) &&
           ((size >= 0 && size <= MAX_FILE_BYTES) ||
            qd_fail(err, QD_TOO_LARGE, "%s is listed with a size outside 0 to 4 TiB.", path));
}

static bool fetch_one(const qd_remote_source *source, const json_t *entry, json_t *files,
                      qd_error *err) {
    const char *path = qd_json_string(entry, "path");
    qd_download *download = qd_download_open(source->session, source->folder, entry, err);
    bool ok = download &&
              (qd_download_is_whole(download) || source->get(source->context, path, download, err));
    json_t *file = ok ? qd_download_finish(download, err) : NULL;
    qd_download_free(download);
    if (!file)
        return qd_fail_within(err, "%s", path);
    json_array_append_new(files, file);
    return qd_session_tick(source->session, err);
}

static json_t *fetch_all(const qd_remote_source *source, const json_t *entries, qd_error *err) {
    qd_session *session = source->session;
    session->done = session->total = 0;
    size_t i;
    const json_t *entry;
    json_array_foreach (entries, i, entry) {
        if (!check_entry(entry, err))
            return NULL;
        session->total += qd_json_integer(entry, "bytes");
    }
    if (!qd_download_check_space(session->remote, source->folder, entries, err))
        return NULL;
    json_auto_t *files = json_array();
    json_array_foreach (entries, i, entry)
        if (!fetch_one(source, entry, files, err))
            return NULL;
    return json_pack("{sO}", "files", files);
}

json_t *qd_remote_source_fetch_file(const qd_remote_source *source, const json_t *entry,
                                    qd_error *err) {
    json_auto_t *entries = json_pack("[O]", entry);
    return fetch_all(source, entries, err);
}

typedef struct {
    const qd_remote_source *source;
    const json_t *listing;
} model;

static bool lists(const model *self, const char *path) {
    return json_object_get(self->listing, path) != NULL;
}

/* The first key that matches, or NULL. */
static const char *find_key(const json_t *object, const char *pattern) {
    const char *path;
    const json_t *value;
    json_object_foreach ((json_t *)object, path, value)
        if (fnmatch(pattern, path, FNM_PATHNAME | FNM_PERIOD) == 0)
            return path;
    return NULL;
}

/* Fetches a file ahead of the weights, and returns where it lies. */
static char *fetch_early(const model *self, const char *path, qd_error *err) {
    const json_t *entry = json_object_get(self->listing, path);
    if (qd_json_integer(entry, "bytes") > MAX_TEXT_BYTES) {
        qd_error_set(err, QD_TOO_LARGE, "%s is over the limit of %d MiB for a config or for code.",
                     path, MAX_TEXT_BYTES >> 20);
        return NULL;
    }
    json_auto_t *fetched = qd_remote_source_fetch_file(self->source, entry, err);
    return fetched ? qd_format("%s/files/%s", self->source->folder, path) : NULL;
}

static char *read_text(void *context, const char *path, qd_error *err) {
    QD_AUTOFREE char *file = fetch_early(context, path, err);
    return file ? qd_file_read_text(file, err) : NULL;
}

static bool check_config(const model *self, const char *path,
                         bool (*check)(const json_t *config, qd_error *err), qd_error *err) {
    QD_AUTOFREE char *file = fetch_early(self, path, err);
    json_auto_t *config = file ? qd_json_load_within(file, 0, QD_JSON_SETTINGS, err) : NULL;
    return config && check(config, err);
}

/* `pickles` matches what stands in for `wanted` in an older save. */
static bool refuse_lack(const model *self, const char *wanted, const char *pickles, qd_error *err) {
    const char *pickle = pickles ? find_key(self->listing, pickles) : NULL;
    if (pickle)
        return qd_fail(
            err, QD_INVALID,
            "The source has its weights only as pickles, such as %.200s, which quantd "
            "does not read. Save them as safetensors, or name a revision that has those.",
            pickle);
    return qd_fail(err, QD_INVALID,
                   "The source has no %s. Name a model in the Hugging Face layout, by the folder "
                   "that holds its config.json and its weights.",
                   wanted);
}

/* All that the listing and the configs can tell. */
static bool check_model(const model *self, qd_error *err) {
    static const char pickles[] = "pytorch_model*.bin";
    bool has_weights = lists(self, SINGLE) || lists(self, INDEX),
         has_adapter = lists(self, "adapter_config.json");
    if (!has_weights && (!has_adapter || find_key(self->listing, pickles)))
        return refuse_lack(self, SINGLE ", nor an index of shards", pickles, err);
    if (has_weights && !lists(self, "config.json"))
        return refuse_lack(self, "config.json", NULL, err);
    if (has_adapter && !lists(self, "adapter_model.safetensors"))
        return refuse_lack(self, "adapter_model.safetensors for its adapter_config.json",
                           "adapter_model.bin", err);
    return (!has_weights || check_config(self, "config.json", qd_config_check, err)) &&
           (!has_adapter ||
            check_config(self, "adapter_config.json", qd_adapter_check_config, err));
}

static bool check_chosen(const json_t *kept, qd_error *err) {
    const char *shard = find_key(kept, "*[0-9]-of-[0-9]*.safetensors");
    if (shard && json_object_get(kept, SINGLE))
        return qd_fail(err, QD_INVALID,
                       "The source has two sets of weights: " SINGLE ", and the shards of " INDEX
                       ", such as %.200s. Either may be meant, so remove the other.",
                       shard);
    return json_object_size(kept) <= QD_MAX_FILES ||
           qd_fail(err, QD_TOO_LARGE,
                   "The model has %zu files, and a checkpoint may have %d. Remove some.",
                   json_object_size(kept), QD_MAX_FILES);
}

json_t *qd_remote_source_fetch_model(const qd_remote_source *source, const json_t *listing,
                                     qd_error *err) {
    model self = {source, listing};
    qd_model_files files = {0};
    bool ok = check_model(&self, err) &&
              qd_model_files_choose(&files, listing, read_text, &self, err) &&
              check_chosen(files.kept, err);
    json_auto_t *entries = json_array();
    const char *path;
    const json_t *role;
    json_object_foreach (files.kept, path, role)
        json_array_append(entries, json_object_get(listing, path));
    json_t *fetched = ok ? fetch_all(source, entries, err) : NULL;
    json_object_set(fetched, "left_out", files.left_out);
    qd_model_files_free(&files);
    return fetched;
}

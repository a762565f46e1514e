#include "core/worker/takeover.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/export/artifact.h"
#include "core/export/shards.h"
#include "core/plan/identity.h"
#include "core/worker/cache.h"

typedef struct {
    const char *from, *to; /* two jobs' folders */
} handover;

static bool take(const handover *h, const char *relative) {
    QD_AUTOFREE char *from = qd_format("%s/%s", h->from, relative);
    QD_AUTOFREE char *to = qd_format("%s/%s", h->to, relative);
    return qd_folder_make_for(to, &(qd_error){0}) && link(from, to) == 0;
}

/* Blocks' reports, and the pieces of journals, which are named for all that they depend on. */
static bool take_work(void *context, const char *relative, qd_error *err) {
    (void)err;
    QD_AUTOFREE char *path = qd_format("work/%s", relative);
    if (!qd_path_is_partial(relative) && (fnmatch("block-*.json", relative, 0) == 0 ||
                                          fnmatch("*.journal/[0-9]*", relative, 0) == 0))
        take(context, path);
    return true;
}

/* A shard that was published has lain in the store, and must not pass on damage as sound work. */
static bool is_sound(const handover *h, const json_t *manifest, const char *shard) {
    const json_t *file =
        qd_json_find(json_object_get(manifest, "files"), "path", qd_path_name(shard));
    QD_AUTOFREE char *path = qd_format("%s/%s", h->from, shard);
    json_auto_t *now = file ? qd_file_listing(path, &(qd_error){0}) : NULL;
    return !file || qd_json_is(now, "sha256", qd_json_string(file, "sha256"));
}

/* Returns how many it took. A shard on disk must mean that its report is, so those come first. */
static int32_t take_blocks(const handover *h, const qd_arch *arch) {
    QD_AUTOFREE char *work = qd_format("%s/work", h->from);
    QD_AUTOFREE char *record = qd_format("%s/artifact.json", h->from);
    json_auto_t *manifest = qd_json_load(record, 0, &(qd_error){0});
    qd_folder_walk(work, take_work, (void *)h, &(qd_error){0});
    int32_t count = 0;
    for (int32_t block = 0; block < arch->block_count; block++) {
        QD_AUTOFREE char *shard = qd_shard_path("work", arch, block);
        QD_AUTOFREE char *own = qd_format("%s/%s", h->to, shard);
        QD_AUTOFREE char *report = qd_block_report_path(h->to, block);
        count += !qd_path_exists(own) && qd_path_exists(report) && is_sound(h, manifest, shard) &&
                 take(h, shard);
    }
    return count;
}

/* Whether the folder still has work under this key, made from inputs that it has verified. */
static bool has_work(const char *folder, const char *key) {
    QD_AUTOFREE char *mark = qd_format("%s/work/%s", folder, key);
    QD_AUTOFREE char *provenance = qd_format("%s/terms.json", folder);
    return qd_path_exists(mark) && qd_path_exists(provenance);
}

void qd_take_over(qd_worker *w, const qd_arch *arch) {
    QD_AUTOFREE char *cache = qd_worker_path(w, "cache");
    QD_AUTOFREE char *own = realpath(w->folder, NULL);
    json_t *inputs = json_object_get(w->plan, "inputs");
    QD_AUTOFREE char *path =
        own && qd_path_exists(cache)
            ? qd_worker_cache_path(w, "work", json_string(qd_fingerprint(&w->options, inputs).hex))
            : NULL;
    FILE *list = path ? fopen(path, "a+e") : NULL;
    if (!list)
        return;
    const char *key = qd_path_name(path);
    QD_AUTOFREE char *folder = NULL;
    size_t capacity = 0;
    bool listed = false;
    int32_t count = 0;
    while (getline(&folder, &capacity, list) > 0) {
        folder[strcspn(folder, "\n")] = '\0';
        if (strcmp(folder, own) == 0)
            listed = true;
        else if (has_work(folder, key))
            count += take_blocks(&(handover){.from = folder, .to = own}, arch);
    }
    if (!listed)
        fprintf(list, "%s\n", own);
    fclose(list);
    QD_AUTOFREE char *mark = qd_format("%s/work/%s", own, key);
    qd_file_write(mark, "", 0, &(qd_error){0});
    if (count)
        json_object_set_new(w->result, "blocks_reused", json_integer(count));
}

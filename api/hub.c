/* The download half of the Hugging Face Hub's protocol. The artifact NAME is the repository
 * quantd/NAME, which has one commit. Clients cache by commit and by entity tag, so both are hashes
 * of the content. */
#include <string.h>
#include <strings.h>

#include "api/routes.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/store/objects.h"

enum { COMMIT_DIGITS = 40 };

/* Clients tell errors apart by this header alone. */
static void refuse(qd_request *request, const char *code, const qd_error *err) {
    qd_reply_problem(request, qd_problem_of(err));
    if (err->code == QD_NOT_FOUND)
        qd_reply_header(request, "X-Error-Code", "%s", code);
}

void qd_hub_refuse_foreign(qd_request *request, const char *url, qd_error *err) {
    if (strstr(url, "/quantd/") || !(strstr(url, "/api/models/") || strstr(url, "/resolve/")))
        return;
    qd_error_set(err, QD_NOT_FOUND,
                 "This server has only its own artifacts, as quantd/NAME. Unset HF_ENDPOINT to "
                 "reach other repositories.");
    refuse(request, "RepoNotFound", err);
}

static json_t *commit_of(const json_t *record) {
    return json_stringn(qd_json_string(record, "sha256"), COMMIT_DIGITS);
}

/* The artifact's record, or NULL once the request has been refused. */
static json_t *find_repository(qd_request *request, qd_error *err) {
    json_auto_t *record = qd_object_find(request->store, request->kind, request->name, err);
    if (!record) {
        refuse(request, "RepoNotFound", err);
        return NULL;
    }
    json_auto_t *commit = commit_of(record);
    const char *revision = request->revision;
    if (!revision || strcmp(revision, "main") == 0 ||
        strcmp(revision, json_string_value(commit)) == 0)
        return json_incref(record);
    qd_error_set(err, QD_NOT_FOUND, "quantd/%s has no revision '%.100s'. Use main or %s.",
                 request->name, revision, json_string_value(commit));
    refuse(request, "RevisionNotFound", err);
    return NULL;
}

/* Clients take a SHA-256 only from a Git LFS entry, so every file is described as one. */
static json_t *describe_file(const json_t *file) {
    const char *hash = qd_json_string(file, "sha256");
    json_int_t size = qd_json_integer(file, "bytes");
    int pointer_size =
        snprintf(NULL, 0, "version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %lld\n",
                 hash, size);
    return json_pack("{ss ss sI ss# s{ss sI si}}", "type", "file", "path",
                     qd_json_string(file, "path"), "size", size, "oid", hash, COMMIT_DIGITS, "lfs",
                     "oid", hash, "size", size, "pointerSize", pointer_size);
}

/* Every file and folder, by path. */
static json_t *describe_tree(const json_t *record) {
    json_t *tree = json_object();
    size_t i;
    const json_t *file;
    json_array_foreach (json_object_get(record, "files"), i, file) {
        const char *path = qd_json_string(file, "path");
        for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
            size_t length = (size_t)(slash - path);
            json_object_setn_new(tree, path, length,
                                 json_pack("{ss ss% si so}", "type", "directory", "path", path,
                                           length, "size", 0, "oid", commit_of(record)));
        }
        json_object_set_new(tree, path, describe_file(file));
    }
    return tree;
}

bool qd_hub_get_model(qd_request *request, qd_error *err) {
    json_auto_t *record = find_repository(request, err);
    if (!record)
        return false;
    json_t *siblings = json_array();
    size_t i;
    const json_t *file;
    json_array_foreach (json_object_get(record, "files"), i, file)
        json_array_append_new(siblings,
                              json_pack("{ss sI}", "rfilename", qd_json_string(file, "path"),
                                        "size", qd_json_integer(file, "bytes")));
    return qd_reply_json(request, MHD_HTTP_OK,
                         json_pack("{ss+ so sb s[] so}", "id", "quantd/", request->name, "sha",
                                   commit_of(record), "private", true, "tags", "siblings",
                                   siblings));
}

/* One page, however long: a link to the next would have to guess the address that the client
 * knows this server by. */
bool qd_hub_list_tree(qd_request *request, qd_error *err) {
    json_auto_t *record = find_repository(request, err);
    if (!record)
        return false;
    json_auto_t *tree = describe_tree(record);
    if (request->path && !qd_json_is(json_object_get(tree, request->path), "type", "directory")) {
        qd_error_set(err, QD_NOT_FOUND, "quantd/%s has no folder '%.300s'.", request->name,
                     request->path);
        refuse(request, "EntryNotFound", err);
        return false;
    }
    bool recursive;
    if (!qd_request_flag(request, "recursive", &recursive, err))
        return false;
    QD_AUTOFREE char *folder = request->path ? qd_format("%s/", request->path) : NULL;
    size_t length = folder ? strlen(folder) : 0;
    json_t *entries = json_array(), *entry;
    const char *path;
    json_object_foreach (tree, path, entry)
        if ((!folder || strncmp(path, folder, length) == 0) &&
            (recursive || !strchr(path + length, '/')))
            json_array_append(entries, entry);
    return qd_reply_json(request, MHD_HTTP_OK, entries);
}

/* The form is paths=A&paths=B&expand=false. Paths that name nothing are left out. */
bool qd_hub_describe_paths(qd_request *request, qd_error *err) {
    static const char key[] = "paths=";
    json_auto_t *record = find_repository(request, err);
    if (!record)
        return false;
    json_auto_t *tree = describe_tree(record);
    json_t *entries = json_array();
    for (char *rest = request->form, *field; (field = strsep(&rest, "&"));) {
        for (char *plus = field; (plus = strchr(plus, '+'));)
            *plus = ' ';
        MHD_http_unescape(field);
        if (strncmp(field, key, sizeof key - 1) == 0)
            json_array_append(entries, json_object_get(tree, field + sizeof key - 1));
    }
    return qd_reply_json(request, MHD_HTTP_OK, entries);
}

bool qd_hub_get_file(qd_request *request, qd_error *err) {
    json_auto_t *record = find_repository(request, err);
    if (!record)
        return false;
    bool ok = qd_reply_file(request, record, err);
    if (!ok)
        refuse(request, "EntryNotFound", err);
    /* On a refusal too, which lets the client remember that the file is absent. */
    json_auto_t *commit = commit_of(record);
    qd_reply_header(request, "X-Repo-Commit", "%s", json_string_value(commit));
    return ok;
}

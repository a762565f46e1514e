/* hf://ORG/REPO[@REVISION] and hf://datasets/ORG/REPO[@REVISION]/PATH. The revision is resolved to
 * a commit first, so that a push in the meantime cannot mix two versions. */
#include <fnmatch.h>
#include <string.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/store/names.h"
#include "server/remote/source.h"

#define WORD "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

typedef struct {
    bool dataset;
    char *repo, *revision, *path; /* the path is a corpus's */
    char commit[41];
    qd_service service;
} hub;

static void hub_clear(hub *self) {
    free(self->repo);
    free(self->revision);
    free(self->path);
}
#define HUB __attribute__((cleanup(hub_clear))) hub

static size_t word_length(const char *text) {
    return strspn(text, WORD) ? strspn(text, WORD ".-") : 0;
}

/* Before a path, only the Hub's own kinds of reference may have slashes that are not %2F. */
static size_t revision_length(const char *text) {
    static const char *const kinds[] = {"refs/pr/", "refs/convert/"};
    size_t lead = 0;
    for (size_t i = 0; i < QD_COUNT(kinds); i++)
        if (strncmp(text, kinds[i], strlen(kinds[i])) == 0)
            lead = strlen(kinds[i]);
    return lead + strcspn(text + lead, "/");
}

static bool parse(hub *self, const char *name, qd_url_use use, qd_error *err) {
    bool corpus = use == QD_CORPUS_SOURCE;
    self->dataset = strncmp(name, "datasets/", 9) == 0;
    name += self->dataset ? 9 : 0;
    size_t length = word_length(name);
    if (length && name[length] == '/' && word_length(name + length + 1))
        length += 1 + word_length(name + length + 1);
    self->repo = qd_format("%.*s", (int)length, name);
    const char *rest = name + length;
    if (*rest == '@') {
        rest++;
        length = corpus ? revision_length(rest) : strlen(rest);
        self->revision = qd_url_decode(rest, length);
        rest += length;
    } else {
        self->revision = qd_format("main");
    }
    bool named = *self->repo && self->revision[strspn(self->revision, ".")];
    if (!corpus)
        return (named && !self->dataset && (!*rest || strcmp(rest, "/") == 0)) ||
               qd_fail(err, QD_INVALID, "Name a model as hf://ORG/REPO or hf://ORG/REPO@REVISION.");
    if (!named || *rest != '/' || !rest[1])
        return qd_fail(err, QD_INVALID,
                       "Name a corpus by one file, as hf://datasets/ORG/REPO[@REVISION]/PATH.");
    self->path = qd_url_decode(rest + 1, strlen(rest + 1));
    return qd_relative_path_check(self->path, err);
}

bool qd_hub_check(const qd_remote *remote, const char *name, qd_url_use use, qd_error *err) {
    (void)remote;
    HUB self = {0};
    return parse(&self, name, use, err);
}

static void authorize(const qd_remote *remote, const qd_http_request *request, const char *url,
                      struct curl_slist **headers) {
    (void)request, (void)url;
    const char *token = remote->hub_token;
    if (!token)
        return;
    QD_AUTOFREE char *value = qd_format("Bearer %.*s", (int)strcspn(token, "\r\n"), token);
    qd_headers_add(headers, "Authorization", value);
}

static void explain(const qd_remote *remote, const qd_response *response, qd_error *err) {
    const char *code = qd_response_header(response, "x-error-code");
    const char *cure = remote->hub_token ? "see that the server's HF_TOKEN may read it"
                                         : "start the server with HF_TOKEN";
    if (strcmp(code, "GatedRepo") == 0)
        qd_error_set(err, QD_REMOTE,
                     "The repository is gated. Accept its terms on the Hub, and %s.", cure);
    else if (strcmp(code, "RevisionNotFound") == 0)
        qd_error_set(err, QD_REMOTE,
                     "The repository has no such revision. Name a branch, a tag or a commit.");
    else if (strcmp(code, "EntryNotFound") == 0)
        qd_error_set(err, QD_REMOTE, "The repository has no such file. Check the path.");
    else if (response->status == 401 || response->status == 403 || response->status == 404)
        qd_error_set(err, QD_REMOTE,
                     "The Hub answered %ld: the repository does not exist, or is private. Check "
                     "its name, or %s.",
                     response->status, cure);
}

static char *api_url(const hub *self, const char *what, const char *rest) {
    QD_AUTOFREE char *path =
        qd_format("api/%s/%s/%s/%s", self->dataset ? "datasets" : "models", self->repo, what, rest);
    return qd_url_join(self->service.endpoint, path);
}

static json_t *ask(qd_session *session, const hub *self, const char *url, json_type type,
                   qd_response *response, qd_error *err) {
    if (!qd_http_send(session, &(qd_http_request){"GET", url, &self->service}, response, err))
        return NULL;
    json_t *answer = json_loadb(response->body, response->size, 0, NULL);
    if (answer && json_typeof(answer) == type)
        return answer;
    json_decref(answer);
    qd_error_set(err, QD_REMOTE, "The Hub's answer is not the JSON expected. Check HF_ENDPOINT.");
    return NULL;
}

/* The member if it has that many hex digits. These become parts of paths, and a gated repository
 * masks them. */
static const char *hex_member(const json_t *object, const char *key, size_t digits) {
    const char *text = qd_json_string(object, key);
    return text && strlen(text) == digits && strspn(text, "0123456789abcdef") == digits ? text
                                                                                        : NULL;
}

static bool resolve(qd_session *session, hub *self, qd_error *err) {
    QD_AUTOFREE char *revision = qd_url_encode(self->revision, "");
    QD_AUTOFREE char *rest = qd_format("%s?expand=sha", revision); /* and not every file's name */
    QD_AUTOFREE char *url = api_url(self, "revision", rest);
    QD_RESPONSE response = {0};
    json_auto_t *info = ask(session, self, url, JSON_OBJECT, &response, err);
    if (!info)
        return false;
    const char *commit = hex_member(info, "sha", sizeof self->commit - 1);
    if (!commit)
        return qd_fail(err, QD_REMOTE, "The Hub's answer names no commit. Check HF_ENDPOINT.");
    memcpy(self->commit, commit, sizeof self->commit);
    return true;
}

/* For a large file, "oid" is the hash of the pointer only. */
static json_t *entry_of(const json_t *item) {
    const json_t *large = json_object_get(item, "lfs");
    if (!qd_json_is(item, "type", "file"))
        return NULL;
    return json_pack("{ss sI ss* ss*}", "path", qd_json_string(item, "path"), "bytes",
                     qd_json_integer(item, "size"), "sha256", hex_member(large, "oid", 64),
                     "git_sha1", json_is_object(large) ? NULL : hex_member(item, "oid", 40));
}

/* Only the link's query is used, since a mirror's links may name the public Hub. */
static char *next_query(const char *links) {
    for (const char *link = strchr(links, '<'); link; link = strchr(link + 1, '<')) {
        QD_AUTOFREE char *one = qd_format("%.*s", (int)strcspn(link + 1, "<"), link + 1);
        const char *query = strchr(one, '?');
        if (query && fnmatch("*>*rel=*next*", query, 0) == 0)
            return qd_format("%.*s", (int)strcspn(query, ">"), query);
    }
    return NULL;
}

static bool list(qd_session *session, const hub *self, json_t *listing, qd_error *err) {
    const char *slash = self->path ? strrchr(self->path, '/') : NULL;
    QD_AUTOFREE char *folder =
        slash ? qd_format("/%.*s", (int)(slash - self->path), self->path) : qd_format("%s", "");
    QD_AUTOFREE char *encoded = qd_url_encode(folder, "/");
    QD_AUTOFREE char *query = qd_format("?recursive=%s", self->path ? "false" : "true");
    for (int page = 0; query && !json_object_get(listing, self->path); page++) {
        if (page == QD_MAX_PAGES)
            return qd_fail(err, QD_REMOTE, "The Hub's listing has over %d pages.", QD_MAX_PAGES);
        QD_AUTOFREE char *rest = qd_format("%s%s%s", self->commit, encoded, query);
        QD_AUTOFREE char *url = api_url(self, "tree", rest);
        QD_RESPONSE response = {0};
        json_auto_t *items = ask(session, self, url, JSON_ARRAY, &response, err);
        if (!items)
            return false;
        for (size_t i = 0; i < json_array_size(items); i++)
            if (!qd_listing_add(listing, entry_of(json_array_get(items, i)), err))
                return false;
        free(query);
        query = next_query(qd_response_header(&response, "link"));
    }
    return !self->path || json_object_get(listing, self->path) ||
           qd_fail(err, QD_REMOTE, "The repository has no file %s. Check the path.", self->path);
}

static bool get(void *context, const char *path, qd_download *download, qd_error *err) {
    const hub *self = context;
    QD_AUTOFREE char *encoded = qd_url_encode(path, "/");
    QD_AUTOFREE char *rest = qd_format("%s%s/resolve/%s/%s", self->dataset ? "datasets/" : "",
                                       self->repo, self->commit, encoded);
    QD_AUTOFREE char *url = qd_url_join(self->service.endpoint, rest);
    return qd_download_from_url(download, url, &self->service, err);
}

json_t *qd_hub_fetch(qd_remote_source source, const char *name, qd_url_use use, qd_error *err) {
    HUB self = {.service = {source.session->remote->hub_endpoint, authorize, explain}};
    json_auto_t *listing = json_object();
    if (!parse(&self, name, use, err) || !resolve(source.session, &self, err) ||
        !list(source.session, &self, listing, err))
        return NULL;
    source.get = get;
    source.context = &self;
    json_t *fetched =
        self.path ? qd_remote_source_fetch_file(&source, json_object_get(listing, self.path), err)
                  : qd_remote_source_fetch_model(&source, listing, err);
    json_object_set_new(fetched, "revision", json_string(self.commit));
    return fetched;
}

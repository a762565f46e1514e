/* Checks the operator's settings, and hands each URL to its kind of source. */
#include "server/remote/remote.h"

#include <string.h>
#include <sys/stat.h>

#include "core/base/memory.h"
#include "server/remote/source.h"

static bool check_web(const qd_remote *remote, const char *url, qd_url_use use, qd_error *err) {
    (void)use;
    return qd_http_check(remote, url, err);
}

static bool get_web(void *url, const char *path, qd_download *download, qd_error *err) {
    (void)path;
    return qd_download_from_url(download, url, NULL, err);
}

static json_t *fetch_web(qd_remote_source source, const char *url, qd_url_use use, qd_error *err) {
    json_auto_t *entry = json_pack("{ss}", "path", use == QD_CORPUS_SOURCE ? "corpus" : "archive");
    source.get = get_web;
    source.context = (void *)url;
    return qd_remote_source_fetch_file(&source, entry, err);
}

enum { SOURCES = 1 << QD_CHECKPOINT_SOURCE | 1 << QD_CORPUS_SOURCE };

typedef struct {
    const char *prefix;
    unsigned uses;
    bool (*check)(const qd_remote *remote, const char *name, qd_url_use use, qd_error *err);
    json_t *(*fetch)(qd_remote_source source, const char *name, qd_url_use use, qd_error *err);
} scheme;

static const scheme schemes[] = {
    {"hf://", SOURCES, qd_hub_check, qd_hub_fetch},
    {"https://", SOURCES | 1 << QD_WEBHOOK, check_web, fetch_web},
    {"http://", SOURCES | 1 << QD_WEBHOOK, check_web, fetch_web},
    {"s3://", SOURCES | 1 << QD_DESTINATION, qd_s3_check, qd_s3_fetch},
    {"file://", SOURCES, qd_local_check, qd_local_fetch},
};

/* The scheme of a URL that passes its checks, and in *name what that scheme's functions take. */
static const scheme *examine(const qd_remote *remote, const char *url, qd_url_use use,
                             const char **name, qd_error *err) {
    QD_AUTOFREE char *choices = NULL;
    for (const scheme *kind = schemes; kind < schemes + QD_COUNT(schemes); kind++) {
        if (!(kind->uses & 1U << use))
            continue;
        qd_list_add(&choices, kind->prefix);
        if (strncasecmp(url, kind->prefix, strlen(kind->prefix)) != 0)
            continue;
        bool web = kind->check == check_web;
        *name = web ? url : url + strlen(kind->prefix);
        if (web || !strchr(url, '?'))
            return kind->check(remote, *name, use, err) ? kind : NULL;
        qd_error_set(err, QD_INVALID, "%s takes no query. Drop the '?' and what follows it.",
                     kind->prefix);
        return NULL;
    }
    qd_error_set(err, QD_INVALID, "This URL must start with one of: %s", choices);
    return NULL;
}

bool qd_remote_check(const qd_remote *remote, const char *url, qd_url_use use, qd_error *err) {
    const char *name;
    return examine(remote, url, use, &name, err) != NULL;
}

json_t *qd_remote_fetch(const qd_remote *remote, const char *source, qd_url_use use,
                        const char *folder, qd_transfer_watcher watcher, qd_error *err) {
    const char *name;
    const scheme *kind = examine(remote, source, use, &name, err);
    QD_SESSION session = {remote, watcher};
    return kind ? kind->fetch((qd_remote_source){&session, folder}, name, use, err) : NULL;
}

static bool check_endpoint(const char *flag, const char *url, qd_error *err) {
    if (url && strpbrk(url, "?#@"))
        return qd_fail(err, QD_INVALID, "%s takes a URL without a user or a query.", flag);
    return !url || qd_url_origin_parse(&(qd_url_origin){0}, url, err) ||
           qd_fail_within(err, "%s", flag);
}

static bool check_s3(const qd_remote *remote, qd_error *err) {
    const char *words[] = {remote->s3_access_key, remote->s3_secret_key, remote->s3_session_token};
    for (size_t i = 0; i < QD_COUNT(words); i++)
        if (words[i] && strpbrk(words[i], "\r\n"))
            return qd_fail(err, QD_INVALID, "A key or token for S3 has a line break. Remove it.");
    if (!remote->s3_access_key != !remote->s3_secret_key)
        return qd_fail(err, QD_INVALID,
                       "Give both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither.");
    if (strpbrk(remote->s3_region, "/:@?# \r\n"))
        return qd_fail(err, QD_INVALID, "--s3-region takes a name such as us-east-1.");
    const char *style = remote->s3_addressing;
    if (style && strcmp(style, "auto") != 0 && strcmp(style, "virtual") != 0 &&
        strcmp(style, "path") != 0)
        return qd_fail(err, QD_INVALID, "--s3-addressing must be auto, virtual or path.");
    return check_endpoint("--s3-endpoint", remote->s3_endpoint, err);
}

bool qd_remote_start(const qd_remote *remote, qd_error *err) {
    struct stat root;
    if (remote->import_root && (stat(remote->import_root, &root) != 0 || !S_ISDIR(root.st_mode)))
        return qd_fail(err, QD_INVALID, "--import-root must be a folder that exists.");
    if (remote->allowed_hosts && strchr(remote->allowed_hosts, '/'))
        return qd_fail(err, QD_INVALID,
                       "--allow-host takes HOST, HOST:PORT or *.DOMAIN, not URLs or ranges.");
    return check_endpoint("--hub-endpoint", remote->hub_endpoint, err) && check_s3(remote, err) &&
           (curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK ||
            qd_fail(err, QD_INTERNAL, "libcurl cannot start."));
}

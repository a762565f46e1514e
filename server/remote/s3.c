/* s3://BUCKET/KEY, where the key names one object or a folder of them. */
#include "server/remote/s3.h"

#include <string.h>

#include "core/base/file.h"
#include "core/base/memory.h"
#include "core/store/names.h"
#include "server/remote/s3_sign.h"
#include "server/remote/source.h"

#define HOST_LETTERS "abcdefghijklmnopqrstuvwxyz0123456789-"
#define CAPITALS "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

/* S3's answers are flat, without attributes below the root, so a search does for a parser. */
char *qd_s3_element(const char *xml, const char *name) {
    static const char *const entities[][2] = {{"&amp;", "&"},   {"&lt;", "<"},   {"&gt;", ">"},
                                              {"&quot;", "\""}, {"&#34;", "\""}, {"&apos;", "'"},
                                              {"&#39;", "'"}};
    QD_AUTOFREE char *tag = qd_format("<%s>", name);
    const char *at = strstr(xml, tag);
    if (!at)
        return NULL;
    at += strlen(tag);
    char *text = QD_NEW(char, strcspn(at, "<") + 1);
    for (char *end = text; *at && *at != '<'; end++) {
        size_t i = 0;
        while (i < QD_COUNT(entities) && strncmp(at, entities[i][0], strlen(entities[i][0])) != 0)
            i++;
        *end = *(i < QD_COUNT(entities) ? entities[i][1] : at);
        at += i < QD_COUNT(entities) ? strlen(entities[i][0]) : 1;
    }
    return text;
}

/* The body's hash is signed, so S3 refuses an upload that was damaged on the way. */
static void authorize(const qd_remote *remote, const qd_request *request, const char *url,
                      struct curl_slist **headers) {
    if (remote->s3_access_key)
        qd_s3_sign(remote, request->method, url,
                   qd_hash(request->body ? request->body : "", request->size).hex, time(NULL),
                   headers);
}

/* Only the code is passed on, since the rest of an error quotes the access key. */
static void explain(const qd_remote *remote, const qd_response *response, qd_error *err) {
    QD_AUTOFREE char *code = qd_s3_element(response->body, "Code");
    const char *region = qd_response_header(response, "x-amz-bucket-region");
    if (*region && strcmp(region, remote->s3_region) != 0 && response->status < 403)
        qd_error_set(err, QD_REMOTE,
                     "The bucket is in another region. Start the server with --s3-region %.40s.",
                     region);
    else if (code)
        qd_error_set(err, QD_REMOTE, "S3 answered %ld %.60s. %s", response->status, code,
                     response->status == 404   ? "Check the bucket and the key."
                     : response->status >= 500 ? "Try again later."
                     : remote->s3_access_key
                         ? "Check the server's keys, their rights, its region and its clock."
                         : "Start the server with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.");
}

bool qd_s3_locate(qd_s3_place *place, const qd_remote *remote, const char *name, qd_error *err) {
    size_t length = strspn(name, HOST_LETTERS CAPITALS "._");
    if (!strspn(name, HOST_LETTERS CAPITALS) || length > 255 ||
        (name[length] && name[length] != '/'))
        return qd_fail(err, QD_INVALID,
                       "Write s3://BUCKET/KEY. Keys for access are the server's settings, and no "
                       "part of the URL.");
    QD_AUTOFREE char *bucket = qd_format("%.*s/", (int)length, name);
    const char *key = name + length + (name[length] == '/');
    place->is_prefix = !*key || key[strlen(key) - 1] == '/';
    place->key = qd_format("%.*s", (int)strlen(key) - (*key && place->is_prefix), key);
    if (remote->s3_endpoint)
        place->url = qd_url_join(remote->s3_endpoint, bucket);
    else if (strspn(name, HOST_LETTERS) == length)
        place->url =
            qd_format("https://%.*s.s3.%s.amazonaws.com/", (int)length, name, remote->s3_region);
    else /* AWS's certificate does not cover a name with dots */
        place->url = qd_format("https://s3.%s.amazonaws.com/%s", remote->s3_region, bucket);
    place->service = (qd_service){place->url, authorize, explain};
    return !*place->key || qd_relative_path_check(place->key, err);
}

void qd_s3_place_clear(qd_s3_place *place) {
    free(place->url);
    free(place->key);
}

static char *key_of(const qd_s3_place *place, const char *path) {
    return qd_format("%s%s%s", place->key, path && *place->key ? "/" : "", path ? path : "");
}

char *qd_s3_url(const qd_s3_place *place, const char *path) {
    QD_AUTOFREE char *key = key_of(place, path);
    QD_AUTOFREE char *encoded = qd_url_encode(key, "/");
    return qd_format("%s%s", place->url, encoded);
}

bool qd_s3_check(const qd_remote *remote, const char *name, qd_url_use use, qd_error *err) {
    QD_S3_PLACE place = {0};
    return qd_s3_locate(&place, remote, name, err) &&
           (use != QD_CORPUS_SOURCE || !place.is_prefix ||
            qd_fail(err, QD_INVALID, "A corpus is one object. Name it as s3://BUCKET/KEY."));
}

static bool add_page(const char *xml, const char *prefix, json_t *listing, qd_error *err) {
    for (const char *at = xml, *end;
         (at = strstr(at, "<Contents>")) && (end = strstr(at, "</Contents>")); at = end) {
        QD_AUTOFREE char *item = qd_format("%.*s", (int)(end - at), at);
        QD_AUTOFREE char *key = qd_s3_element(item, "Key");
        QD_AUTOFREE char *size = qd_s3_element(item, "Size");
        QD_AUTOFREE char *tag = qd_s3_element(item, "ETag");
        if (key && size && strncmp(key, prefix, strlen(prefix)) == 0 && key[strlen(prefix)] &&
            !qd_listing_add(listing,
                            json_pack("{ss sI ss*}", "path", key + strlen(prefix), "bytes",
                                      (json_int_t)strtoll(size, NULL, 10), "version", tag),
                            err))
            return false;
    }
    return true;
}

static bool list(qd_session *session, const qd_s3_place *place, json_t *listing, qd_error *err) {
    QD_AUTOFREE char *prefix = key_of(place, "");
    QD_AUTOFREE char *encoded = qd_url_encode(prefix, "");
    QD_AUTOFREE char *url = qd_format("%s?list-type=2&prefix=%s", place->url, encoded);
    for (int page = 0; page < QD_MAX_PAGES; page++) {
        QD_RESPONSE response = {0};
        if (!qd_http_send(session, &(qd_request){"GET", url, &place->service}, &response, err) ||
            !add_page(response.body, prefix, listing, err))
            return false;
        QD_AUTOFREE char *token = qd_s3_element(response.body, "NextContinuationToken");
        if (!token || !*token)
            return json_object_size(listing) ||
                   qd_fail(err, QD_REMOTE, "The bucket has nothing at '%s'. Check the key.",
                           place->key);
        QD_AUTOFREE char *next = qd_url_encode(token, "");
        free(url);
        url =
            qd_format("%s?continuation-token=%s&list-type=2&prefix=%s", place->url, next, encoded);
    }
    return qd_fail(err, QD_REMOTE, "The listing has over %d pages. Name the model's own folder.",
                   QD_MAX_PAGES);
}

static bool get(void *context, const char *path, qd_download *download, qd_error *err) {
    const qd_s3_place *place = context;
    QD_AUTOFREE char *url = qd_s3_url(place, place->is_prefix ? path : NULL);
    return qd_download_from_url(download, url, &place->service, err);
}

json_t *qd_s3_fetch(qd_source source, const char *name, qd_url_use use, qd_error *err) {
    QD_S3_PLACE place = {0};
    if (!qd_s3_locate(&place, source.session->remote, name, err))
        return NULL;
    source.get = get;
    source.context = &place;
    if (use == QD_CHECKPOINT_SOURCE && !place.is_prefix) {
        QD_AUTOFREE char *url = qd_s3_url(&place, NULL);
        QD_RESPONSE response = {0};
        place.is_prefix = !qd_http_send(source.session, &(qd_request){"HEAD", url, &place.service},
                                        &response, err);
        /* An answer to HEAD gives no reason, so a refusal is left to the listing to explain. */
        if (place.is_prefix && (!response.status || response.status >= 500))
            return NULL;
    }
    json_auto_t *listed =
        place.is_prefix ? json_object() : json_pack("{ss}", "path", qd_path_name(place.key));
    if (!place.is_prefix)
        return qd_source_fetch_file(&source, listed, err);
    return list(source.session, &place, listed, err) ? qd_source_fetch_model(&source, listed, err)
                                                     : NULL;
}

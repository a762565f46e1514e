/* s3://BUCKET/KEY, where the key names one object or a folder of them. */
#include "server/remote/s3.h"

#include <string.h>

#include "core/base/file.h"
#include "core/base/memory.h"
#include "core/store/names.h"
#include "server/remote/address.h"
#include "server/remote/s3_sign.h"
#include "server/remote/source.h"
#include "server/remote/xml.h"

#define HOST_LETTERS "abcdefghijklmnopqrstuvwxyz0123456789-"
#define CAPITALS "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

/* The body's hash is signed, so S3 refuses an upload that was damaged on the way. */
static void authorize(const qd_remote *remote, const qd_http_request *request, const char *url,
                      struct curl_slist **headers) {
    if (remote->s3_access_key)
        qd_s3_sign(remote, request->method, url,
                   qd_hash(request->body ? request->body : "", request->size).hex, time(NULL),
                   headers);
}

/* Only the code is passed on, since the rest of an error quotes the access key. */
static void explain(const qd_remote *remote, const qd_response *response, qd_error *err) {
    json_auto_t *error = qd_xml_parse(response->body, response->size, "Error");
    const char *code = qd_xml_text(error, "Code");
    const char *region = qd_response_header(response, "x-amz-bucket-region");
    if (*region && strcmp(region, remote->s3_region) != 0 && response->status < 403)
        qd_error_set(err, QD_REMOTE,
                     "The bucket is in another region. Start the server with --s3-region %.40s.",
                     region);
    else if (code && (strcmp(code, "PathStyleRequestNotAllowed") == 0 ||
                      strcmp(code, "SecondLevelDomainForbidden") == 0))
        qd_error_set(err, QD_REMOTE,
                     "This store wants the bucket in the host's name. Start the server with "
                     "--s3-addressing virtual.");
    else if (code)
        qd_error_set(err, QD_REMOTE, "S3 answered %ld %.60s. %s", response->status, code,
                     response->status == 404   ? "Check the bucket and the key."
                     : response->status >= 500 ? "Try again later."
                     : remote->s3_access_key
                         ? "Check the server's keys, their rights, its region and its clock."
                         : "Start the server with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.");
}

static char *aws_endpoint(const char *region) {
    static const char *const partitions[][2] = {
        {"cn-", "amazonaws.com.cn"},    {"eusc-", "amazonaws.eu"},
        {"us-iso-", "c2s.ic.gov"},      {"us-isob-", "sc2s.sgov.gov"},
        {"us-isof-", "csp.hci.ic.gov"}, {"eu-isoe-", "cloud.adc-e.uk"},
        {"", "amazonaws.com"}};
    size_t i = 0;
    while (strncmp(region, partitions[i][0], strlen(partitions[i][0])) != 0)
        i++;
    return qd_format("https://s3.%s.%s", region, partitions[i][1]);
}

/* Most other stores take a path, and many have no names for buckets. CoreWeave's take no path. */
static bool wants_virtual_host(const qd_remote *remote, const char *bucket) {
    qd_url_origin origin;
    if (remote->s3_addressing && strcmp(remote->s3_addressing, "auto") != 0)
        return strcmp(remote->s3_addressing, "virtual") == 0;
    if (!remote->s3_endpoint) /* AWS's certificate does not cover a name with dots */
        return !bucket[strspn(bucket, HOST_LETTERS)];
    return qd_url_origin_parse(&origin, remote->s3_endpoint, &(qd_error){0}) &&
           qd_host_is_listed("cwobject.com,cwlota.com", origin.host, origin.port);
}

static char *bucket_url(const qd_remote *remote, const char *bucket) {
    QD_AUTOFREE char *aws = aws_endpoint(remote->s3_region);
    QD_AUTOFREE char *base = qd_url_join(remote->s3_endpoint ? remote->s3_endpoint : aws, "");
    const char *host = strstr(base, "://") + 3;
    return wants_virtual_host(remote, bucket)
               ? qd_format("%.*s%s.%s", (int)(host - base), base, bucket, host)
               : qd_format("%s%s/", base, bucket);
}

bool qd_s3_locate(qd_s3_place *place, const qd_remote *remote, const char *name, qd_error *err) {
    size_t length = strspn(name, HOST_LETTERS CAPITALS "._");
    if (!strspn(name, HOST_LETTERS CAPITALS) || length > 255 ||
        (name[length] && name[length] != '/'))
        return qd_fail(err, QD_INVALID,
                       "Write s3://BUCKET/KEY. Keys for access are the server's settings, and no "
                       "part of the URL.");
    QD_AUTOFREE char *bucket = qd_format("%.*s", (int)length, name);
    const char *key = name + length + (name[length] == '/');
    place->is_prefix = !*key || key[strlen(key) - 1] == '/';
    place->key = qd_format("%.*s", (int)strlen(key) - (*key && place->is_prefix), key);
    place->url = bucket_url(remote, bucket);
    place->service = (qd_service){place->url, authorize, explain};
    return !*place->key || qd_relative_path_check(place->key, err);
}

bool qd_s3_locate_destination(qd_s3_place *place, const qd_remote *remote, const char *url,
                              qd_error *err) {
    return qd_remote_check(remote, url, QD_DESTINATION, err) &&
           qd_s3_locate(place, remote, url + strlen("s3://"), err);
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

/* XML cannot hold every key, so they are asked for URL-encoded. Not every store does that. */
static char *key_in(const json_t *page, const json_t *item) {
    char *key = qd_format("%s", qd_xml_text(item, "Key") ?: "");
    if (strcmp(qd_xml_text(page, "EncodingType") ?: "", "url") != 0)
        return key;
    QD_AUTOFREE char *encoded = key;
    for (char *plus = encoded; (plus = strchr(plus, '+'));)
        *plus = ' ';
    return qd_url_decode(encoded, strlen(encoded));
}

static bool add_page(const json_t *page, const qd_s3_place *place, json_t *listing, qd_error *err) {
    QD_AUTOFREE char *prefix = key_of(place, "");
    size_t i;
    const json_t *item;
    json_array_foreach (json_object_get(page, "Contents"), i, item) {
        QD_AUTOFREE char *key = key_in(page, item);
        const char *size = qd_xml_text(item, "Size");
        /* A key that ends in a slash only marks a folder. */
        if (size && strncmp(key, prefix, strlen(prefix)) == 0 && *qd_path_name(key) &&
            !qd_listing_add(listing,
                            json_pack("{ss sI ss*}", "path", key + strlen(prefix), "bytes",
                                      (json_int_t)strtoll(size, NULL, 10), "version",
                                      qd_xml_text(item, "ETag")),
                            err))
            return false;
    }
    return true;
}

bool qd_s3_list(qd_session *session, const qd_s3_place *place, const char *folder, json_t *listing,
                qd_error *err) {
    QD_AUTOFREE char *prefix = key_of(place, folder ? folder : "");
    QD_AUTOFREE char *encoded = qd_url_encode(prefix, "");
    QD_AUTOFREE char *query = qd_format("%sencoding-type=url&list-type=2&prefix=%s",
                                        folder ? "delimiter=%2F&" : "", encoded);
    QD_AUTOFREE char *url = qd_format("%s?%s", place->url, query);
    for (int pages = 0; pages < QD_MAX_PAGES; pages++) {
        QD_RESPONSE response = {0};
        if (!qd_http_send(session, &(qd_http_request){"GET", url, &place->service}, &response, err))
            return false;
        json_auto_t *page = qd_xml_parse(response.body, response.size, "ListBucketResult");
        const char *token = qd_xml_text(page, "NextContinuationToken") ?: "";
        if (!page || (!*token && strcmp(qd_xml_text(page, "IsTruncated") ?: "", "true") == 0))
            return qd_fail(err, QD_REMOTE,
                           "S3's answer is not a whole ListObjectsV2 listing. Check --s3-endpoint "
                           "and --s3-addressing.");
        if (!add_page(page, place, listing, err))
            return false;
        if (!*token)
            return true;
        QD_AUTOFREE char *next = qd_url_encode(token, "");
        free(url);
        url = qd_format("%s?continuation-token=%s&%s", place->url, next, query);
    }
    return qd_fail(err, QD_REMOTE, "The listing has over %d pages. Name the model's own folder.",
                   QD_MAX_PAGES);
}

static bool get(void *context, const char *path, qd_download *download, qd_error *err) {
    const qd_s3_place *place = context;
    QD_AUTOFREE char *url = qd_s3_url(place, place->is_prefix ? path : NULL);
    return qd_download_from_url(download, url, &place->service, err);
}

json_t *qd_s3_fetch(qd_remote_source source, const char *name, qd_url_use use, qd_error *err) {
    QD_S3_PLACE place = {0};
    if (!qd_s3_locate(&place, source.session->remote, name, err))
        return NULL;
    source.get = get;
    source.context = &place;
    if (use == QD_CHECKPOINT_SOURCE && !place.is_prefix) {
        QD_AUTOFREE char *url = qd_s3_url(&place, NULL);
        QD_RESPONSE response = {0};
        place.is_prefix = !qd_http_send(
            source.session, &(qd_http_request){"HEAD", url, &place.service}, &response, err);
        /* An answer to HEAD gives no reason, so a refusal is left to the listing to explain. */
        if (place.is_prefix && (!response.status || response.status >= 500))
            return NULL;
    }
    json_auto_t *listed =
        place.is_prefix ? json_object() : json_pack("{ss}", "path", qd_path_name(place.key));
    if (!place.is_prefix)
        return qd_remote_source_fetch_file(&source, listed, err);
    bool found =
        qd_s3_list(source.session, &place, NULL, listed, err) &&
        (json_object_size(listed) ||
         qd_fail(err, QD_REMOTE, "The bucket has nothing at '%s'. Check the key.", place.key));
    return found ? qd_remote_source_fetch_model(&source, listed, err) : NULL;
}

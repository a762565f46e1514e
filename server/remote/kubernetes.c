#include "server/remote/kubernetes.h"

#include <string.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "server/remote/http.h"

enum { CALL_SECONDS = 20, NOT_FOUND = 404, CONFLICT = 409 };

/* Read for each call, since the kubelet replaces the token before it expires. */
static char *read_word(const qd_remote *remote, const char *name, qd_error *err) {
    QD_AUTOFREE char *path = qd_format("%s/%s", remote->kubernetes_account, name);
    char *text = qd_file_read_text(path, err);
    if (text)
        text[strcspn(text, " \r\n")] = '\0';
    return text;
}

bool qd_kubernetes_check(const qd_remote *remote, qd_error *err) {
    static const char *const names[] = {"token", "namespace", "ca.crt"};
    for (size_t i = 0; i < QD_COUNT(names); i++) {
        QD_AUTOFREE char *word = read_word(remote, names[i], err);
        if (!word)
            return qd_fail_within(err, "--kubernetes-account must be a folder with a service "
                                       "account's token, namespace and ca.crt");
    }
    return qd_url_origin_parse(&(qd_url_origin){0}, remote->kubernetes_url, err) ||
           qd_fail_within(err, "--kubernetes-url");
}

static void authorize(const qd_remote *remote, const qd_http_request *request, const char *url,
                      struct curl_slist **headers) {
    (void)request, (void)url;
    QD_AUTOFREE char *token = read_word(remote, "token", &(qd_error){0});
    QD_AUTOFREE char *value = qd_format("Bearer %s", token ? token : "");
    qd_headers_add(headers, "Authorization", value);
}

static void explain(const qd_remote *remote, const qd_response *response, qd_error *err) {
    (void)remote;
    json_auto_t *status = json_loads(response->body, 0, NULL);
    if (qd_json_string(status, "message"))
        qd_error_set(err,
                     response->status == NOT_FOUND  ? QD_NOT_FOUND
                     : response->status == CONFLICT ? QD_CONFLICT
                                                    : QD_REMOTE,
                     "Kubernetes answered %ld: %s", response->status,
                     qd_json_string(status, "message"));
}

json_t *qd_kubernetes_call(const qd_remote *remote, const char *method, const char *group,
                           const char *resource, const char *rest, const json_t *body,
                           qd_error *err) {
    QD_AUTOFREE char *space = read_word(remote, "namespace", err);
    if (!space)
        return NULL;
    QD_AUTOFREE char *path = qd_format("/%s/namespaces/%s/%s%s", group, space, resource, rest);
    QD_AUTOFREE char *url = qd_url_resolve(remote->kubernetes_url, path);
    QD_AUTOFREE char *authorities = qd_format("%s/ca.crt", remote->kubernetes_account);
    QD_AUTOFREE char *text = body ? json_dumps(body, JSON_COMPACT) : NULL;
    const qd_http_request request = {
        method,
        url ? url : "",
        &(qd_service){remote->kubernetes_url, authorize, explain, authorities},
        (const char *[]){"Content-Type: application/json", NULL},
        text,
        text ? strlen(text) : 0};
    QD_SESSION session = {remote, .once_within = CALL_SECONDS};
    QD_RESPONSE response = {0};
    return qd_http_send(&session, &request, &response, err)
               ? qd_json_parse(response.body, response.size, 0, "Kubernetes' answer", err)
               : NULL;
}

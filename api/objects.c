/* Listing, showing and deleting checkpoints, corpora and artifacts. */
#include "core/store/objects.h"

#include "api/routes.h"
#include "core/base/json.h"

bool qd_list_objects(qd_request *request, qd_error *err) {
    int fetch;
    const char *after = qd_json_string(request->query, "after");
    json_auto_t *labels = NULL;
    return qd_request_page_size(request, &fetch, err) && qd_request_labels(request, &labels, err) &&
           qd_reply_page(request, fetch,
                         qd_objects_list(request->store, request->kind, after, labels, fetch, err));
}

bool qd_get_object(qd_request *request, qd_error *err) {
    return qd_reply_json(request, MHD_HTTP_OK,
                         qd_object_find(request->store, request->kind, request->name, err));
}

bool qd_delete_object(qd_request *request, qd_error *err) {
    return qd_object_delete(request->store, request->kind, request->name, err) &&
           qd_reply_empty(request);
}

/* The files sent so far, or once sealed the checkpoint's. */
bool qd_list_files(qd_request *request, qd_error *err) {
    json_auto_t *draft = qd_draft_files(request->store, request->name, err);
    bool sealed = draft && !json_array_size(draft);
    json_auto_t *record =
        sealed ? qd_object_find(request->store, request->kind, request->name, err) : NULL;
    json_t *files = sealed ? json_object_get(record, "files") : draft;
    return files && qd_reply_json(request, MHD_HTTP_OK,
                                  json_pack("{sO sb sb}", "data", files, "has_more", false,
                                            "sealed", sealed));
}

bool qd_delete_file(qd_request *request, qd_error *err) {
    return qd_draft_remove(request->store, request->name, request->path, err) &&
           qd_reply_empty(request);
}

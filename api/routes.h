/* The route table, and the handlers that it names. */
#pragma once

#include "api/request.h"

/* Makes a reply and returns true, or fills `err`. */
typedef bool qd_handler(qd_request *request, qd_error *err);

struct qd_api_route {
    const char *method;
    const char *pattern; /* {path} takes the rest of the URL, and any other {name} one segment */
    qd_handler *handle;  /* called when the body is in */
    const char *kind;
    const char *query;  /* the parameters that it takes, as "a, b" */
    qd_handler *upload; /* called before the body, to open request->upload */
    bool takes_json;
    bool is_public;
    bool by_cookie; /* a browser follows it as a plain link, with no token */
    bool is_tus;
    bool is_hub; /* its clients are not ours: a body is a form, and unknown parameters pass */
};

/* Checks the token, finds the route and fills in the request's parameters. On failure it may have
 * made the reply itself. */
bool qd_route_request(qd_request *request, const char *method, const char *url, qd_error *err);

/* system.c */
qd_handler qd_get_health, qd_get_openapi, qd_get_system;
/* page.c */
qd_handler qd_get_page;
/* objects.c */
qd_handler qd_list_objects, qd_get_object, qd_delete_object, qd_list_files, qd_delete_file;
/* compare.c */
qd_handler qd_get_comparison;
/* downloads.c */
qd_handler qd_get_file, qd_get_archive;
/* Answers with the record's file at request->path. */
bool qd_reply_file(qd_request *request, const json_t *record, qd_error *err);
/* hub.c */
qd_handler qd_hub_get_model, qd_hub_list_tree, qd_hub_describe_paths, qd_hub_get_file;
/* Makes the reply if a URL without a route is a Hub client's, for somebody else's repository. */
void qd_hub_refuse_foreign(qd_request *request, const char *url, qd_error *err);
/* jobs.c */
qd_handler qd_post_job, qd_list_jobs, qd_get_job, qd_delete_job, qd_cancel_job, qd_retry_job,
    qd_get_job_log, qd_get_diagnostics;
/* events.c */
qd_handler qd_get_events;
/* metrics.c */
qd_handler qd_get_metrics;
/* `route` is NULL for a request that found none. */
void qd_metrics_count(const qd_api_route *route, unsigned status, double seconds);
/* uploads.c */
qd_handler qd_open_upload, qd_finish_upload, qd_seal_checkpoint;
/* intake.h's target, from texts such as a query's. */
json_t *qd_upload_target(const char *kind, const char *name, const json_t *options, qd_error *err);
/* model_files.c */
qd_handler qd_open_model_files, qd_choose_model_files;
/* tus.c */
qd_handler qd_tus_options, qd_tus_create, qd_tus_show, qd_tus_open_chunk, qd_tus_finish_chunk,
    qd_tus_delete;
void qd_tus_add_headers(qd_request *request);

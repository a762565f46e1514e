/* The HTTP server. It reads and writes the store, and knows nothing of workers. */
#pragma once

#include <jansson.h>

#include "core/store/store.h"

typedef struct qd_api_config {
    qd_store *store;
    const char *token, *read_token; /* the second may be NULL, like the next three */
    const char *cors_origins;       /* separated by commas */
    const char *certificate, *key;  /* PEM, for TLS */
    json_t *devices;
    json_t *executors;    /* the names of all that are built in */
    const char *executor; /* the one in use */
    const void *remote;   /* the server's settings for transfers */
    /* Does what qd_job_check_checkpoint does, without putting this process at risk. */
    json_t *(*inspect_checkpoint)(const char *folder, qd_error *err);
    /* Likewise qd_corpus_describe, and qd_job_estimate for a plan. */
    json_t *(*inspect_corpus)(const char *path, const char *format, const char *field,
                              qd_error *err);
    json_t *(*estimate_job)(const struct qd_api_config *config, const json_t *plan, qd_error *err);
    /* Refuses an entry of a plan's "urls" that the server could not, or may not, reach. */
    bool (*check_url)(const struct qd_api_config *config, const json_t *entry, qd_error *err);
    /* [{id, name, memory_bytes, reason}], as a new reference. */
    json_t *(*unavailable_devices)(void);
} qd_api_config;

typedef struct MHD_Daemon qd_api;

/* Serves on a listening socket, which it takes over. `config` must outlive the server. */
qd_api *qd_api_start(const qd_api_config *config, int listener, qd_error *err);
/* Interrupt the store first, so that no request is waiting on it. Accepts NULL. */
void qd_api_stop(qd_api *api);

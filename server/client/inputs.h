/* A request's inputs, from what the user typed to a name on the server. Local ones are named for
 * their content, so nothing is sent twice and no name clashes. A source is imported by a job of its
 * own. So the request that results names only stored things, whose hashes are known. */
#pragma once

#include "core/plan/job_options.h"
#include "server/client/connection.h"
#include "server/client/workspace.h"
#include "server/process/cli.h"

/* In the order in which they are sent, so that a fault in a small one shows first. */
typedef enum {
    QD_INPUT_CORPUS,
    QD_INPUT_EVALUATION_CORPUS,
    QD_INPUT_TASK, /* the first of evaluation.tasks */
    QD_INPUT_ADAPTER = QD_INPUT_TASK + QD_MOST_TASKS,
    QD_INPUT_CHECKPOINT,
    QD_INPUT_COUNT,
} qd_input_role;

typedef enum { QD_INPUT_ABSENT, QD_INPUT_LOCAL, QD_INPUT_SOURCE, QD_INPUT_STORED } qd_input_origin;

typedef struct {
    qd_input_origin origin;
    char *role; /* these two are as a plan has them */
    const char *kind;
    char *given;      /* the path, the source or the name */
    json_t *files;    /* a local folder's inventory */
    json_t *identity; /* a local one's {sha256, format, field}, once it is hashed */
    json_t *record;   /* the server's, once it is there */
} qd_input;

typedef struct {
    qd_input items[QD_INPUT_COUNT];
    json_t *request;            /* borrowed */
    const char *format, *field; /* of corpora */
    /* For the caller to set, before any of the functions that need a server. */
    qd_connection *connection;
    qd_workspace *workspace;
} qd_inputs;

/* Finds and checks the local ones, without a server. Free them even after a failure. */
bool qd_inputs_read(qd_inputs *inputs, const qd_cli_options *options, json_t *request,
                    qd_error *err);
void qd_inputs_free(qd_inputs *inputs);

/* Sets its `record`, and its name in the request. A local one that the server lacks is left
 * without, for qd_input_send. */
bool qd_input_find(qd_inputs *inputs, qd_input_role role, qd_error *err);
bool qd_input_send(qd_inputs *inputs, qd_input_role role, qd_error *err);
/* Sets an input's value in a request like the one that the inputs were read from. */
void qd_input_set(json_t *request, qd_input_role role, json_t *value);

/* Sends or imports again the files that a server's `message` names, or all if that is NULL, which
 * mends the server's copies. */
bool qd_inputs_mend(qd_inputs *inputs, const char *message, qd_error *err);
/* What the names stand for, by role: {sha256, format, field}. */
json_t *qd_inputs_identity(const qd_inputs *inputs);

/* Which of a model folder's files matter: what a loader needs, licences and cards, and the weights.
 * Uploads, imports, the client, the page and artifacts all go by this one list. Everything else,
 * such as .env or a trainer's state, stays where it is. */
#pragma once

#include <jansson.h>

#include "core/base/error.h"

typedef enum {
    QD_FILE_LEFT_OUT,
    QD_FILE_SOURCE, /* read, and not copied: config.json, weights, their index, an adapter */
    QD_FILE_COPIED, /* it also goes into an artifact */
} qd_file_role;

typedef struct {
    json_t *kept;     /* an object: each path's qd_file_role, as an integer */
    json_t *left_out; /* sorted names for the user. A folder left out whole is one: "runs/" */
} qd_model_files;

/* A file's text, which the caller frees. */
typedef char *qd_text_reader(void *context, const char *path, qd_error *err);

/* Chooses among the keys of `listing`, which are relative paths. It reads only configs, the index
 * of shards and code, and only those that it keeps, but for an index that proves to be stale.
 * Fails if `read` does, or if a shard is missing. */
bool qd_model_files_choose(qd_model_files *files, const json_t *listing, qd_text_reader *read,
                           void *context, qd_error *err);
/* The same for a folder. Follows links, and never fails over what it leaves out. */
bool qd_model_files_of_folder(qd_model_files *files, const char *folder, qd_error *err);
/* Accepts a zeroed one, which is what a failure leaves. */
void qd_model_files_free(qd_model_files *files);

qd_file_role qd_model_files_role(const qd_model_files *files, const char *path);

/* False if the name alone rules the file out, whatever else its folder holds. */
bool qd_model_file_may_matter(const char *path);
bool qd_model_file_is_config(const char *path);
/* Chat templates count too. */
bool qd_model_file_is_tokenizer(const char *path);
/* A licence, a notice or a card. */
bool qd_model_file_is_document(const char *path);

/* A sentence that names the first few of `left_out`, or NULL for none. The caller frees it. */
char *qd_left_out_sentence(const json_t *left_out);

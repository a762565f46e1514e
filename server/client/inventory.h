/* Which local files are to be sent, and their hashes. A list is [{path, bytes}]. */
#pragma once

#include <jansson.h>

#include "core/base/error.h"

/* The files of a model's folder that are on the allow-list. It tells the user of the rest. */
json_t *qd_inventory_of_model(const char *folder, qd_error *err);
json_t *qd_inventory_of_adapter(const char *folder, qd_error *err);
/* Whether `path` can be read twice, as hashing and then sending it takes. */
bool qd_inventory_check_corpus(const char *path, qd_error *err);
/* Adds each file's `sha256`. */
bool qd_inventory_hash(const char *folder, json_t *files, qd_error *err);
json_int_t qd_inventory_bytes(const json_t *files);

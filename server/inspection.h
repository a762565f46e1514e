/* What the API has done in a child process, because users' files could crash it or take much
 * memory. These are the functions of qd_api_config. */
#pragma once

#include "api/api.h"

json_t *qd_inspect_checkpoint(const char *folder, qd_error *err);
json_t *qd_inspect_corpus(const char *path, const char *format, const char *field, qd_error *err);
json_t *qd_inspect_job(const qd_api_config *config, const json_t *plan, qd_error *err);

/* What clients are told that a job can ask for. */
#pragma once

#include <jansson.h>

/* The JSON Schema of requests, for OpenAPI. */
json_t *qd_job_schema(void);
/* {"methods": [...], "schemes": [...], "families": [...], "formats": [...]} */
json_t *qd_job_capabilities(void);

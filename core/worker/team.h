/* One job on several devices. The worker forks a helper for each further device, and all run the
 * same job: journals and claims share out its pieces. A helper writes only those pieces, so the
 * worker makes up for one that is slow, fails or is killed, and the result is that of one device.
 */
#pragma once

#include <jansson.h>

#include "core/base/error.h"

typedef struct {
    json_t *devices; /* their ids; the worker's is first */
    size_t member;   /* this process's place among them */
    int *helpers;    /* their process ids, in the worker */
} qd_team;

/* Returns in each member. Call it before any thread starts or any device is opened. */
qd_team qd_team_form(const char *device_list);
const char *qd_team_device(const qd_team *team);
/* Another model of device would round differently. */
bool qd_team_check_alike(const qd_team *team, qd_error *err);
/* In the worker, ends the helpers. */
void qd_team_disband(qd_team *team);

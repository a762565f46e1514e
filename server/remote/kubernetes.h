/* Calls to a Kubernetes API server, as a service account. */
#pragma once

#include "server/remote/remote.h"

/* Refuses an account folder that lacks one of its three files. */
bool qd_kubernetes_check(const qd_remote *remote, qd_error *err);

/* One try at GROUP/namespaces/NAMESPACE/RESOURCE, followed by `rest`. `body` may be NULL. The
 * statuses 404 and 409 are QD_NOT_FOUND and QD_CONFLICT. */
json_t *qd_kubernetes_call(const qd_remote *remote, const char *method, const char *group,
                           const char *resource, const char *rest, const json_t *body,
                           qd_error *err);

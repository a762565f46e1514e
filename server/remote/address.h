/* Which addresses a job may reach, and by which way. */
#pragma once

#include <stdbool.h>
#include <sys/socket.h>

bool qd_address_is_public(const struct sockaddr *address);

/* Whether a host is private by its spelling alone: such an address, or localhost. */
bool qd_host_is_plainly_private(const char *host);
/* The same, or by any address that this machine's resolver gives it. */
bool qd_host_resolves_privately(const char *host);

/* Whether a comma-separated list has HOST, HOST:PORT or a *.DOMAIN above the host. An IPv6 host is
 * in brackets, as in a URL. `list` may be NULL. */
bool qd_host_is_listed(const char *list, const char *host, const char *port);

/* The proxy that the environment names for a host, or NULL. */
const char *qd_proxy_for(const char *host, bool secure);

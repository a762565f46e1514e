/* Which addresses a job may reach. Nothing here touches the network. */
#pragma once

#include <stdbool.h>
#include <sys/socket.h>

bool qd_address_is_public(const struct sockaddr *address);

/* Whether a host is private by its spelling alone: such an address, or localhost. */
bool qd_host_is_plainly_private(const char *host);

/* Whether a comma-separated list has HOST, HOST:PORT or a *.DOMAIN above the host. An IPv6 host is
 * in brackets, as in a URL. `list` may be NULL. */
bool qd_host_is_listed(const char *list, const char *host, const char *port);

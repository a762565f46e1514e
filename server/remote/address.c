#include "server/remote/address.h"

#include <netdb.h>
#include <stdint.h>
#include <string.h>

#include "core/base/memory.h"

typedef struct {
    uint8_t start[4];
    int bits;
} range;

static const range private_v4[] = {
    {{0}, 8},          /* unspecified, which reaches this machine */
    {{10}, 8},         /* private */
    {{100, 64}, 10},   /* carrier-grade NAT */
    {{127}, 8},        /* loopback */
    {{169, 254}, 16},  /* link-local, where clouds keep credentials */
    {{172, 16}, 12},   /* private */
    {{192, 0, 0}, 24}, /* protocol assignments */
    {{192, 168}, 16},  /* private */
    {{198, 18}, 15},   /* benchmarking */
    {{224}, 3},        /* multicast, reserved and broadcast */
};

/* All else in IPv6 is local, multicast, or an IPv4 address in disguise (mapped, NAT64). */
static const range global_v6 = {{0x20}, 3};
static const range teredo = {{0x20, 0x01, 0, 0}, 32}, six_to_four = {{0x20, 0x02}, 16};

static bool within(const uint8_t *address, range block) {
    for (int bit = 0; bit < block.bits; bit++)
        if ((address[bit / 8] ^ block.start[bit / 8]) & (0x80 >> bit % 8))
            return false;
    return true;
}

bool qd_address_is_public(const struct sockaddr *address) {
    if (address->sa_family == AF_INET6) {
        const uint8_t *bytes = ((const struct sockaddr_in6 *)address)->sin6_addr.s6_addr;
        return within(bytes, global_v6) && !within(bytes, teredo) && !within(bytes, six_to_four);
    }
    if (address->sa_family != AF_INET)
        return false;
    for (size_t i = 0; i < QD_COUNT(private_v4); i++)
        if (within((const uint8_t *)&((const struct sockaddr_in *)address)->sin_addr,
                   private_v4[i]))
            return false;
    return true;
}

static char *without_brackets(const char *host) {
    host += *host == '[';
    return qd_format("%.*s", (int)strcspn(host, "]"), host);
}

static bool matches(const char *pattern, const char *name) {
    if (strncmp(pattern, "*.", 2) != 0)
        return strcasecmp(pattern, name) == 0;
    size_t length = strlen(name), suffix = strlen(pattern + 1);
    return length > suffix && strcasecmp(pattern + 1, name + length - suffix) == 0;
}

/* `flags` are getaddrinfo's. */
static bool is_private(const char *host, int flags) {
    if (matches("localhost", host) || matches("*.localhost", host))
        return true;
    QD_AUTOFREE char *bare = without_brackets(host);
    struct addrinfo *found;
    if (getaddrinfo(bare, NULL, &(struct addrinfo){.ai_flags = flags}, &found) != 0)
        return false;
    const struct addrinfo *address = found;
    while (address && qd_address_is_public(address->ai_addr))
        address = address->ai_next;
    bool any = address != NULL;
    freeaddrinfo(found);
    return any;
}

bool qd_host_is_plainly_private(const char *host) {
    return is_private(host, AI_NUMERICHOST);
}

bool qd_host_resolves_privately(const char *host) {
    return is_private(host, 0);
}

bool qd_host_is_listed(const char *list, const char *host, const char *port) {
    QD_AUTOFREE char *copy = qd_format("%s", list ? list : "");
    QD_AUTOFREE char *bare = without_brackets(host);
    QD_AUTOFREE char *with_port = qd_format("%s:%s", host, port);
    char *rest = copy;
    for (const char *entry; (entry = strsep(&rest, ", "));)
        if (matches(entry, host) || matches(entry, bare) || matches(entry, with_port))
            return true;
    return false;
}

static const char *first_set(const char *variable, const char *other) {
    const char *value = getenv(variable);
    value = (value && *value) || !other ? value : getenv(other);
    return value && *value ? value : NULL;
}

/* As in libcurl, an entry of no_proxy covers the names below it, and HTTP_PROXY does not count. */
const char *qd_proxy_for(const char *host, bool secure) {
    QD_AUTOFREE char *exempt = qd_format("%s", first_set("no_proxy", "NO_PROXY") ?: "");
    QD_AUTOFREE char *bare = without_brackets(host);
    char *rest = exempt;
    for (const char *entry; (entry = strsep(&rest, ", "));) {
        QD_AUTOFREE char *below = qd_format("*.%s", entry + (*entry == '.'));
        if (*entry && (strcmp(entry, "*") == 0 || matches(below + 2, bare) || matches(below, bare)))
            return NULL;
    }
    return (secure ? first_set("https_proxy", "HTTPS_PROXY") : first_set("http_proxy", NULL))
               ?: first_set("all_proxy", "ALL_PROXY");
}

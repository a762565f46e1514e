/* The web page's files, which are built into the program. */
#include <string.h>

#include "api/routes.h"
#include "core/base/memory.h"

static const struct {
    const char *name;
    const unsigned char *bytes;
    size_t size;
} files[] = {
#include "api/web/web.inc"
};

/* Nothing from another host, nothing inline, and no way to turn text into markup. */
#define POLICY                                                                                     \
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src "        \
    "'self'; "                                                                                     \
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for "      \
    "'script'"

static const char *type_of(const char *name) {
    const char *extension = strrchr(name, '.');
    return strcmp(extension, ".html") == 0  ? "text/html; charset=utf-8"
           : strcmp(extension, ".css") == 0 ? "text/css; charset=utf-8"
           : strcmp(extension, ".svg") == 0 ? "image/svg+xml"
                                            : "text/javascript; charset=utf-8";
}

bool qd_get_page(qd_request *request, qd_error *err) {
    const char *name = request->name ? request->name : "index.html";
    for (size_t i = 0; i < QD_COUNT(files); i++) {
        if (strcmp(files[i].name, name) != 0)
            continue;
        qd_reply(request, MHD_HTTP_OK, type_of(name),
                 MHD_create_response_from_buffer(files[i].size, (void *)files[i].bytes,
                                                 MHD_RESPMEM_PERSISTENT));
        qd_reply_header(request, "Content-Security-Policy", POLICY);
        qd_reply_header(request, "Cache-Control", "no-cache");
        return true;
    }
    return qd_fail(err, QD_NOT_FOUND, "The page has no file '%.100s'. It starts at /.", name);
}

/* file://PATH under the operator's import root. Files are copied, since their owner may change them
 * later and stored files never change. */
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/file.h"
#include "core/base/memory.h"
#include "server/remote/source.h"

enum { MAX_DEPTH = 3 }; /* also ends loops of links */

typedef struct {
    char root[PATH_MAX];
    char path[2 * PATH_MAX]; /* so that what is cut short is too long to open */
    bool is_folder;
} place;

static bool is_inside(const char *root, const char *path) {
    size_t length = strcmp(root, "/") == 0 ? 0 : strlen(root);
    return strncmp(path, root, length) == 0 && (!path[length] || path[length] == '/');
}

/* Opens a file or a folder, or gives -1. It is pinned first and judged afterwards, so that swapping
 * a link in between gains nothing, and no device is ever opened. What is missing and what is
 * outside get one message, which so tells nothing about the rest of the disk. */
static int open_inside(const char *root, const char *path, struct stat *status, qd_error *err) {
    int pin = open(path, O_PATH | O_CLOEXEC), opened = -1;
    QD_AUTOFREE char *handle = qd_format("/proc/self/fd/%d", pin);
    char real[PATH_MAX] = "";
    if (pin < 0 || readlink(handle, real, sizeof real - 1) < 0 || !is_inside(root, real) ||
        fstat(pin, status) != 0)
        qd_error_set(err, QD_INVALID,
                     "The path does not exist, or leads outside the server's --import-root. Check "
                     "it, and where its links point.");
    else if (!S_ISREG(status->st_mode) && !S_ISDIR(status->st_mode))
        qd_error_set(err, QD_INVALID, "This is neither a plain file nor a folder. Remove it.");
    else if ((opened = open(handle, O_RDONLY | O_CLOEXEC)) < 0)
        qd_error_set(err, QD_INVALID, "The server may not read this. Change its permissions.");
    if (pin >= 0)
        close(pin);
    return opened;
}

static bool locate(place *self, const qd_remote *remote, const char *name, qd_url_use use,
                   struct stat *status, qd_error *err) {
    if (!remote->import_root)
        return qd_fail(err, QD_INVALID,
                       "This server reads no folders. Start it with --import-root, or upload the "
                       "files.");
    if (!realpath(remote->import_root, self->root))
        return qd_fail_errno(err, "Cannot open the import root");
    QD_AUTOFREE char *plain = qd_url_decode(name, strlen(name));
    snprintf(self->path, sizeof self->path, "%s/%s", *plain == '/' ? "" : self->root, plain);
    int descriptor = open_inside(self->root, self->path, status, err);
    if (descriptor < 0)
        return false;
    close(descriptor);
    self->is_folder = S_ISDIR(status->st_mode);
    return !self->is_folder || use == QD_CHECKPOINT_SOURCE ||
           qd_fail(err, QD_INVALID, "A corpus is one file, and this is a folder. Name the file.");
}

bool qd_local_check(const qd_remote *remote, const char *name, qd_url_use use, qd_error *err) {
    return locate(&(place){0}, remote, name, use, &(struct stat){0}, err);
}

static json_t *entry_of(const char *path, const struct stat *status) {
    return json_pack("{ss sI s[III]}", "path", path, "bytes", (json_int_t)status->st_size,
                     "version", (json_int_t)status->st_ino, (json_int_t)status->st_ctim.tv_sec,
                     (json_int_t)status->st_ctim.tv_nsec);
}

/* What cannot be opened is listed as an empty file, so that it is refused only if it is chosen.
 * A folder that is not entered is listed with a slash, so that it is named as left out. */
static bool list(const place *self, qd_session *session, const char *relative, int depth,
                 json_t *listing, qd_error *err) {
    QD_AUTOFREE char *path = qd_format("%s/%s", self->path, relative);
    struct stat status;
    int descriptor = open_inside(self->root, path, &status, err);
    if (descriptor < 0)
        return qd_listing_add(listing, entry_of(relative, &(struct stat){0}), err);
    bool hidden = *qd_path_name(relative) == '.';
    DIR *folder = depth <= MAX_DEPTH && !hidden ? fdopendir(descriptor) : NULL;
    if (!folder) {
        close(descriptor);
        QD_AUTOFREE char *name = qd_format("%s%s", relative, S_ISDIR(status.st_mode) ? "/" : "");
        return qd_listing_add(listing, entry_of(name, &status), err);
    }
    bool ok = qd_session_tick(session, err);
    for (const struct dirent *item; ok && (item = readdir(folder));) {
        QD_AUTOFREE char *child = qd_format("%s%s%s", relative, depth ? "/" : "", item->d_name);
        ok = strcmp(item->d_name, ".") == 0 || strcmp(item->d_name, "..") == 0 ||
             list(self, session, child, depth + 1, listing, err);
    }
    closedir(folder);
    return ok;
}

static bool get(void *context, const char *path, qd_download *download, qd_error *err) {
    const place *self = context;
    QD_AUTOFREE char *whole =
        self->is_folder ? qd_format("%s/%s", self->path, path) : qd_format("%s", self->path);
    struct stat before, after;
    int descriptor = open_inside(self->root, whole, &before, err);
    if (descriptor < 0)
        return false;
    bool ok = qd_download_from_file(download, descriptor, err);
    if (ok && (fstat(descriptor, &after) != 0 || after.st_mtim.tv_sec != before.st_mtim.tv_sec ||
               after.st_mtim.tv_nsec != before.st_mtim.tv_nsec))
        ok = qd_fail(err, QD_CONFLICT,
                     "It changed while it was copied. Retry the job once it is written.");
    close(descriptor);
    return ok;
}

json_t *qd_local_fetch(qd_remote_source source, const char *name, qd_url_use use, qd_error *err) {
    place self = {0};
    struct stat status;
    if (!locate(&self, source.session->remote, name, use, &status, err))
        return NULL;
    source.get = get;
    source.context = &self;
    json_auto_t *listed = self.is_folder ? json_object() : entry_of("file", &status);
    if (!self.is_folder)
        return qd_remote_source_fetch_file(&source, listed, err);
    return list(&self, source.session, "", 0, listed, err)
               ? qd_remote_source_fetch_model(&source, listed, err)
               : NULL;
}

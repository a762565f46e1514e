#include "server/client/workspace.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "server/client/screen.h"

/* It also marks the folder as the client's to remove. */
#define NOTES "quantd-notes.json"

bool qd_user_folder_make_for(const char *path, qd_error *err) {
    QD_AUTOFREE char *copy = qd_format("%s", path);
    const char *folder = dirname(copy);
    return qd_path_exists(folder) || strcmp(folder, path) == 0 ||
           (qd_user_folder_make_for(folder, err) &&
            (mkdir(folder, 0777) == 0 || errno == EEXIST ||
             qd_fail_errno(err, "Cannot make the folder %s", folder)));
}

/* -1 if it is no folder. */
static int count_entries(const char *path) {
    DIR *folder = opendir(path);
    if (!folder)
        return -1;
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
    closedir(folder);
    return count;
}

/* As realpath, for a path whose end need not exist. */
static char *resolve(const char *path) {
    char *real = realpath(path, NULL);
    QD_AUTOFREE char *head = qd_format("%s", path);
    QD_AUTOFREE char *tail = qd_format("%s", path);
    const char *parent = dirname(head);
    if (real || strcmp(parent, path) == 0)
        return real ? real : qd_format("%s", path);
    QD_AUTOFREE char *start = resolve(parent);
    return qd_format("%s/%s", strcmp(start, "/") == 0 ? "" : start, basename(tail));
}

static bool check_out(const char *out, const char *model, qd_error *err) {
    QD_AUTOFREE char *source = realpath(model, NULL);
    if (source && strncmp(out, source, strlen(source)) == 0 && out[strlen(source)] == '/')
        return qd_fail(
            err, QD_MALFORMED,
            "%s lies in the model's folder, and would become part of the model. Give -o a "
            "folder outside it.",
            out);
    struct stat own, parent, current;
    if (lstat(out, &own) != 0)
        return true;
    if (count_entries(out) != 0)
        return qd_fail(err, QD_MALFORMED,
                       "%s exists, and is not an empty folder. Remove it, or give -o another name.",
                       out);
    QD_AUTOFREE char *above = qd_format("%s/..", out);
    bool mounted = stat(above, &parent) == 0 && parent.st_dev != own.st_dev;
    bool here =
        stat(".", &current) == 0 && current.st_dev == own.st_dev && current.st_ino == own.st_ino;
    return !(mounted || here) ||
           qd_fail(err, QD_MALFORMED,
                   "%s is %s, so it cannot be replaced. Give -o a new folder inside it.", out,
                   mounted ? "a mount point" : "the current folder");
}

static bool claim(qd_workspace *self, qd_error *err) {
    if (!qd_user_folder_make_for(self->folder, err))
        return false;
    if ((mkdir(self->folder, 0700) != 0 && errno != EEXIST) ||
        (self->lock = open(self->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return qd_fail_errno(err, "Cannot make the work folder %s", self->folder);
    /* Some network file systems have no such locks, which is no reason to stop. */
    if (flock(self->lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return qd_fail(err, QD_CONFLICT,
                       "Another quantd is making %s. Wait for it, or give -o another name.",
                       self->out);
    QD_AUTOFREE char *path = qd_format("%s/" NOTES, self->folder);
    self->fresh = count_entries(self->folder) == 0;
    if (!self->fresh && !qd_path_exists(path))
        return qd_fail(err, QD_CONFLICT,
                       "%s is in the way of the work folder. Move it, or give -o another name.",
                       self->folder);
    self->notes = self->fresh ? json_object() : qd_json_load(path, 0, err);
    return self->notes && qd_json_save(path, self->notes, err);
}

static void release(qd_workspace *self) {
    if (self->lock >= 0)
        close(self->lock);
    json_decref(self->notes);
    free(self->out);
    free(self->folder);
    free(self);
}

qd_workspace *qd_workspace_open(const char *out, const char *model, qd_error *err) {
    qd_workspace *self = QD_NEW(qd_workspace, 1);
    self->out = resolve(out);
    self->folder = qd_format("%s.quantd-work", self->out);
    self->lock = -1;
    if (check_out(self->out, model, err) && claim(self, err))
        return self;
    release(self);
    return NULL;
}

void qd_workspace_close(qd_workspace *workspace, bool keep) {
    if (!workspace)
        return;
    if (keep && (json_object_size(workspace->notes) || count_entries(workspace->folder) > 1))
        qd_screen_line(stderr, "The work so far is kept in %s. Remove it if you give up.",
                       workspace->folder);
    else
        qd_path_remove(workspace->folder);
    release(workspace);
}

bool qd_workspace_note(qd_workspace *workspace, const char *key, const char *text, qd_error *err) {
    if (text)
        json_object_set_new(workspace->notes, key, json_string(text));
    else
        json_object_del(workspace->notes, key);
    QD_AUTOFREE char *path = qd_format("%s/" NOTES, workspace->folder);
    return qd_json_save(path, workspace->notes, err);
}

bool qd_workspace_publish(const qd_workspace *workspace, const char *staged, qd_error *err) {
    if (rename(staged, workspace->out) == 0)
        return qd_folder_sync_for(workspace->out, err);
    if (errno != ENOTEMPTY && errno != EEXIST && errno != ENOTDIR)
        return qd_fail_errno(err, "Cannot move %s to %s", staged, workspace->out);
    return qd_fail(err, QD_CONFLICT,
                   "Something else has made %s meanwhile. Move it, and run the same command again.",
                   workspace->out);
}

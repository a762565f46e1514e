#include "server/client/workspace.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <libgen.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "server/client/screen.h"

/* It also marks the folder as a work folder. */
#define NOTES "quantd-notes.json"

bool qd_random_digest(qd_digest *digest, qd_error *err) {
    uint8_t random[32];
    if (getentropy(random, sizeof random) != 0)
        return qd_fail_errno(err, "Cannot get random bytes");
    *digest = qd_hash(random, sizeof random);
    return true;
}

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
    const char *name = basename(tail);
    if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
        return qd_format("%s", name[1] ? dirname(start) : start);
    QD_AUTOFREE char *joined = qd_format("%s/%s", strcmp(start, "/") == 0 ? "" : start, name);
    real = realpath(joined, NULL); /* after a "..", it may exist */
    return real ? real : qd_format("%s", joined);
}

static bool lies_in(const char *path, const char *folder) {
    size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 && (path[length] == '/' || !path[length]);
}

static bool check_apart(const qd_workspace *self, const char *input, qd_error *err) {
    QD_AUTOFREE char *real = resolve(input);
    if (lies_in(self->out, real))
        return qd_fail(err, QD_MALFORMED,
                       "%s is or lies in the input %s. Give -o a new folder outside the model's "
                       "folder and the other inputs.",
                       self->out, input);
    return !lies_in(real, self->folder) ||
           qd_fail(
               err, QD_MALFORMED,
               "%s lies in %s, which is this command's work folder. Move it, or give -o another "
               "name.",
               input, self->folder);
}

static json_t *read_notes(const qd_workspace *self, qd_error *err) {
    QD_AUTOFREE char *path = qd_format("%s/" NOTES, self->folder);
    if (!qd_path_exists(path)) {
        qd_error_set(err, QD_CONFLICT,
                     "%s is in the way of the work folder. Move it, or give -o another name.",
                     self->folder);
        return NULL;
    }
    json_t *notes = qd_json_load(path, 0, err);
    if (!notes)
        qd_error_prefix(err, "The work folder %s is damaged. Remove it to start again",
                        self->folder);
    return notes;
}

static bool check_out(qd_workspace *self, qd_error *err) {
    const char *out = self->out;
    struct stat own, parent, current;
    if (lstat(out, &own) != 0)
        return true;
    int entries = count_entries(out);
    if (entries != 0) {
        json_auto_t *notes = read_notes(self, err);
        self->delivered = entries > 0 && json_object_get(notes, "delivered");
        return self->delivered ||
               qd_fail(err, QD_MALFORMED,
                       "%s exists, and is not an empty folder. Move it, or give -o another name.",
                       out);
    }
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
    if (mkdir(self->folder, 0700) != 0 && errno != EEXIST)
        return qd_fail_errno(err, "Cannot make the work folder %s", self->folder);
    self->lock = open(self->folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (self->lock < 0)
        return qd_fail_errno(err, "Cannot use %s as the work folder", self->folder);
    /* Some network file systems have no such locks, which is no reason to stop. */
    if (flock(self->lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return qd_fail(err, QD_CONFLICT,
                       "Another quantd is making %s. Wait for it, or give -o another name.",
                       self->out);
    QD_AUTOFREE char *path = qd_format("%s/" NOTES, self->folder);
    self->fresh = count_entries(self->folder) == 0;
    self->notes = self->fresh ? json_object() : read_notes(self, err);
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

qd_workspace *qd_workspace_open(const char *out, const char *const *inputs, qd_error *err) {
    qd_workspace *self = QD_NEW(qd_workspace, 1);
    self->out = resolve(out);
    self->folder = qd_format("%s.quantd-work", self->out);
    self->lock = -1;
    while (*inputs && check_apart(self, *inputs, err))
        inputs++;
    if (!*inputs && check_out(self, err) && claim(self, err))
        return self;
    release(self);
    return NULL;
}

/* The notes go last, so that a later run can finish the removal. */
static void remove_own_files(const qd_workspace *self) {
    static const char *const names[] = {QD_WORK_DATA,      QD_WORK_LOG,          QD_WORK_PREFLIGHT,
                                        QD_WORK_DOWNLOADS, (NOTES ".partial-*"), NOTES};
    for (size_t i = 0; i < QD_COUNT(names); i++) {
        DIR *folder = opendir(self->folder);
        if (!folder)
            return;
        for (const struct dirent *entry; (entry = readdir(folder));) {
            QD_AUTOFREE char *path = qd_format("%s/%s", self->folder, entry->d_name);
            if (fnmatch(names[i], entry->d_name, 0) == 0)
                qd_path_remove(path);
        }
        closedir(folder);
    }
    if (rmdir(self->folder) != 0)
        qd_screen_line(stderr, "%s stays, since it has files that quantd did not put there.",
                       self->folder);
}

void qd_workspace_close(qd_workspace *workspace, bool keep) {
    if (!workspace)
        return;
    if (keep && (json_object_size(workspace->notes) || count_entries(workspace->folder) > 1))
        qd_screen_line(stderr,
                       "The work so far is kept in %s. Remove it once you no longer need it.",
                       workspace->folder);
    else
        remove_own_files(workspace);
    release(workspace);
}

bool qd_workspace_note(qd_workspace *workspace, const char *key, json_t *value, qd_error *err) {
    if (value)
        json_object_set_new(workspace->notes, key, value);
    else
        json_object_del(workspace->notes, key);
    QD_AUTOFREE char *path = qd_format("%s/" NOTES, workspace->folder);
    return qd_json_save(path, workspace->notes, err);
}

const char *qd_workspace_id(qd_workspace *workspace, qd_error *err) {
    if (!qd_json_string(workspace->notes, "run")) {
        qd_digest id;
        if (!qd_random_digest(&id, err) ||
            !qd_workspace_note(workspace, "run", json_string(id.hex), err))
            return NULL;
    }
    return qd_json_string(workspace->notes, "run");
}

bool qd_workspace_publish(const qd_workspace *workspace, const char *staged, qd_error *err) {
    /* An empty OUT may have been made for its permissions. Not every file system has any. */
    struct stat empty;
    if (stat(workspace->out, &empty) == 0 && S_ISDIR(empty.st_mode)) {
        if (chown(staged, (uid_t)-1, empty.st_gid) != 0)
            empty.st_mode &= ~(mode_t)S_IRWXG;
        chmod(staged, empty.st_mode | S_IRWXU);
    }
    if (rename(staged, workspace->out) == 0)
        return qd_folder_sync_for(workspace->out, err);
    if (errno != ENOTEMPTY && errno != EEXIST && errno != ENOTDIR)
        return qd_fail_errno(err, "Cannot move %s to %s", staged, workspace->out);
    return qd_fail(err, QD_CONFLICT,
                   "Something else has made %s meanwhile. Move it, and run the same command again.",
                   workspace->out);
}

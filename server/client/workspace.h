/* OUT, and the work folder beside it, which holds all that a later run needs in order to go on.
 * OUT appears by one rename, which cannot replace a file or a folder that has anything in it. */
#pragma once

#include <jansson.h>

#include "core/base/error.h"
#include "core/base/hash.h"

/* All that the client keeps in the work folder besides its notes, and so all that it removes. */
#define QD_WORK_DATA "data"
#define QD_WORK_LOG "server.log"
#define QD_WORK_PREFLIGHT "preflight"
#define QD_WORK_DOWNLOADS "downloads"

typedef struct {
    char *out, *folder; /* absolute */
    bool fresh;         /* no earlier run left it */
    bool delivered;     /* an earlier run made OUT, and then failed */
    int lock;
    json_t *notes;
} qd_workspace;

/* Refuses an OUT that is taken or that another run is making. `inputs` are the paths of the local
 * inputs, and then NULL: OUT may not lie in one, nor one in the work folder. */
qd_workspace *qd_workspace_open(const char *out, const char *const *inputs, qd_error *err);
/* Removes the client's files and the work folder, unless `keep` and it holds something. */
void qd_workspace_close(qd_workspace *workspace, bool keep);

/* Keeps a value in `notes`, durably, and steals it. NULL drops it. */
bool qd_workspace_note(qd_workspace *workspace, const char *key, json_t *value, qd_error *err);
/* A random id, which lasts as long as the work folder. */
const char *qd_workspace_id(qd_workspace *workspace, qd_error *err);
/* Makes `staged`, a folder inside the work folder, OUT. */
bool qd_workspace_publish(const qd_workspace *workspace, const char *staged, qd_error *err);

bool qd_random_digest(qd_digest *digest, qd_error *err);
/* As qd_folder_make_for, but the user's umask decides who may read the folders. */
bool qd_user_folder_make_for(const char *path, qd_error *err);

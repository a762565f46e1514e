/* OUT, and the work folder beside it, which holds all that a later run needs in order to go on.
 * OUT appears by one rename, which cannot replace a file or a folder that has anything in it. */
#pragma once

#include <jansson.h>

#include "core/base/error.h"

typedef struct {
    char *out, *folder; /* absolute */
    bool fresh;         /* no earlier run left it */
    int lock;
    json_t *notes;
} qd_workspace;

/* Refuses an OUT that is taken, that another run is making, or that lies in the folder `model`. */
qd_workspace *qd_workspace_open(const char *out, const char *model, qd_error *err);
/* Removes the work folder, unless `keep` and it holds something. */
void qd_workspace_close(qd_workspace *workspace, bool keep);

/* Keeps a text in `notes`, durably. NULL drops it. */
bool qd_workspace_note(qd_workspace *workspace, const char *key, const char *text, qd_error *err);
/* Makes `staged`, a folder inside the work folder, OUT. */
bool qd_workspace_publish(const qd_workspace *workspace, const char *staged, qd_error *err);

/* As qd_folder_make_for, but the user's umask decides who may read the folders. */
bool qd_user_folder_make_for(const char *path, qd_error *err);

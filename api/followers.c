#include "api/followers.h"

#include <pthread.h>
#include <string.h>

#include "core/base/clock.h"
#include "core/base/memory.h"
#include "core/store/jobs.h"

/* Longer than a client's pause between two tries over a broken link. */
enum { GRACE_SECONDS = 15 };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static json_t *deadlines; /* by "JOB/FOLLOWER" */

static void drop_expired(void) {
    double now = qd_seconds_now();
    const char *key;
    const json_t *deadline;
    void *next;
    json_object_foreach_safe (deadlines, next, key, deadline) {
        if (json_real_value(deadline) < now)
            json_object_del(deadlines, key);
    }
}

void qd_followers_add(const char *id, const char *follower, double seconds) {
    QD_AUTOFREE char *key = qd_format("%s/%s", id, follower);
    pthread_mutex_lock(&mutex);
    if (!deadlines)
        deadlines = json_object();
    drop_expired();
    json_object_set_new(deadlines, key, json_real(qd_seconds_now() + seconds + GRACE_SECONDS));
    pthread_mutex_unlock(&mutex);
}

static bool has_any(const char *id) {
    QD_AUTOFREE char *prefix = qd_format("%s/", id);
    const char *key;
    const json_t *deadline;
    json_object_foreach (deadlines, key, deadline)
        if (strncmp(key, prefix, strlen(prefix)) == 0)
            return true;
    return false;
}

/* The mutex is held over the cancelling, so a newcomer is either counted or finds it done. */
bool qd_followers_cancel(qd_store *store, const char *id, const char *follower, qd_error *err) {
    QD_AUTOFREE char *key = qd_format("%s/%s", id, follower);
    pthread_mutex_lock(&mutex);
    json_object_del(deadlines, key);
    drop_expired();
    bool ok = has_any(id) ? qd_fail(err, QD_CONFLICT,
                                    "Another client follows job %s, so it goes on. To cancel it "
                                    "for all, leave out 'follower'.",
                                    id)
                          : qd_jobs_move(store, id, QD_JOB_CANCEL, NULL, err);
    pthread_mutex_unlock(&mutex);
    return ok;
}

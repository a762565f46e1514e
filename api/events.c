/* A job as server-sent events. Each event is the whole job, so a client that has missed some needs
 * only the latest, and nothing is kept for it. */
#include <string.h>
#include <time.h>

#include "api/routes.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/store/jobs.h"

enum { HEARTBEAT_SECONDS = 5 }; /* writing is also how a client that has left is noticed */
#define POLL_SECONDS 0.2

typedef struct {
    qd_store *store;
    char *id;
    json_int_t revision; /* the last that the client has */
    bool ended;
    char *text; /* the event being sent */
    size_t sent;
} stream;

static bool has_ended(const json_t *job) {
    return qd_json_integer(job, "finished_at") != 0;
}

/* NULL once there is nothing more to say. */
static char *next_event(stream *self) {
    time_t heartbeat = time(NULL) + HEARTBEAT_SECONDS;
    while (!self->ended && !qd_store_interrupted(self->store)) {
        double wait = self->revision < 0 ? 0 : POLL_SECONDS;
        json_auto_t *job = qd_jobs_find(self->store, self->id, wait, &(qd_error){0});
        self->ended = !job || has_ended(job);
        if (job && qd_json_integer(job, "revision") != self->revision) {
            self->revision = qd_json_integer(job, "revision");
            QD_AUTOFREE char *data = json_dumps(job, JSON_COMPACT | JSON_REAL_PRECISION(15));
            return qd_format("id: %lld\nevent: %s\ndata: %s\n\n", self->revision,
                             qd_json_string(job, "state"), data);
        }
        if (time(NULL) >= heartbeat)
            return qd_format(":\n\n");
    }
    return NULL;
}

static ssize_t read_stream(void *context, uint64_t position, char *buffer, size_t room) {
    (void)position;
    stream *self = context;
    if (!self->text || !self->text[self->sent]) {
        free(self->text);
        self->text = next_event(self);
        self->sent = 0;
    }
    if (!self->text)
        return MHD_CONTENT_READER_END_OF_STREAM;
    size_t size = strnlen(self->text + self->sent, room);
    memcpy(buffer, self->text + self->sent, size);
    self->sent += size;
    return (ssize_t)size;
}

static void free_stream(void *context) {
    stream *self = context;
    free(self->text);
    free(self->id);
    free(self);
}

bool qd_get_events(qd_request *request, qd_error *err) {
    json_auto_t *job = qd_jobs_find(request->store, request->name, 0, err);
    if (!job)
        return false;
    const char *last = qd_request_header(request, "Last-Event-ID");
    json_int_t revision = last ? strtoll(last, NULL, 10) : -1;
    /* Browsers reconnect to a stream that has closed, until they are told this. */
    if (has_ended(job) && revision == qd_json_integer(job, "revision"))
        return qd_reply_empty(request);
    stream *self = QD_NEW(stream, 1);
    *self = (stream){request->store, qd_format("%s", request->name), revision};
    qd_reply(request, MHD_HTTP_OK, "text/event-stream",
             MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, 16 << 10, read_stream, self,
                                               free_stream));
    qd_reply_header(request, "Cache-Control", "no-cache");
    qd_reply_header(request, "X-Accel-Buffering", "no");
    return true;
}

#include "server/follower.h"

#include <stdio.h>

#include "core/base/json.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/store/objects.h"

bool qd_follower_publish(qd_follower *self, qd_error *err) {
    const char *name = qd_json_string(self->job, "name");
    if (!name || self->published)
        return true;
    QD_AUTOFREE char *path = qd_jobs_path(self->store, self->id, "artifact.json");
    QD_AUTOFREE char *folder = qd_jobs_path(self->store, self->id, "artifact");
    json_auto_t *manifest = qd_json_load(path, 0, err);
    if (manifest) {
        json_object_set_new(manifest, "job", json_string(self->id));
        const json_t *request = json_object_get(json_object_get(self->job, "plan"), "request");
        json_object_set(manifest, "labels", json_object_get(request, "labels"));
        json_auto_t *record =
            qd_object_describe("artifact", name, json_object_get(manifest, "files"), manifest);
        json_auto_t *stored = qd_object_publish(self->store, record, folder, &(bool){0}, err);
        self->published = stored != NULL;
    }
    return self->published || qd_fail_within(err, "Cannot publish the artifact");
}

static void add_warning(json_t *warnings, json_t *message) {
    for (size_t i = 0; i < json_array_size(warnings); i++)
        if (json_equal(json_array_get(warnings, i), message))
            return;
    json_array_append(warnings, message);
}

bool qd_follower_read(qd_follower *self, qd_error *err) {
    QD_AUTOFREE char *path = qd_jobs_path(self->store, self->id, "events.jsonl");
    FILE *events = fopen(path, "re");
    if (!events)
        return true;
    json_t *warnings = json_object_get(self->job, "warnings");
    json_auto_t *progress = NULL;
    bool has_artifact = false;
    off_t start = self->events_read;
    fseeko(events, start, SEEK_SET);
    QD_AUTOFREE char *line = NULL;
    size_t capacity = 0;
    for (ssize_t size; (size = getline(&line, &capacity, events)) > 0 && line[size - 1] == '\n';) {
        self->events_read += size;
        json_auto_t *event = json_loads(line, 0, NULL);
        has_artifact |= qd_json_is(event, "type", "artifact");
        if (qd_json_is(event, "type", "warning"))
            add_warning(warnings, json_object_get(event, "message"));
        if (qd_json_is(event, "type", "progress")) {
            json_object_del(event, "type");
            json_decref(progress);
            progress = json_incref(event);
        }
    }
    fclose(events);

    if (has_artifact && !qd_follower_publish(self, err))
        return false;
    if (self->events_read > start &&
        !qd_jobs_report(self->store, self->id, progress, warnings, err))
        qd_log("Cannot record its progress: %s", err->message);
    return true;
}

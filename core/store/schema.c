#include "core/store/schema.h"

const char *const qd_migrations[QD_SCHEMA] = {
    /* `space` is "model" for checkpoints and artifacts, which share names, and else the kind. */
    "CREATE TABLE objects ("
    "  space TEXT NOT NULL, name TEXT NOT NULL, kind TEXT NOT NULL, record JSON TEXT NOT NULL,"
    "  PRIMARY KEY (space, name));"
    "CREATE INDEX objects_by_kind ON objects (kind, name);"
    /* The references that keep files/ alive. Those in the space "draft" have no object yet. */
    "CREATE TABLE files ("
    "  space TEXT NOT NULL, name TEXT NOT NULL, path TEXT NOT NULL, bytes INTEGER NOT NULL,"
    "  sha256 TEXT NOT NULL, added_at INTEGER NOT NULL DEFAULT (strftime('%s')),"
    "  PRIMARY KEY (space, name, path));"
    "CREATE INDEX files_by_hash ON files (sha256);"
    /* `name` is that of the artifact to come. `held` is set while a worker may be alive. */
    "CREATE TABLE jobs ("
    "  id TEXT PRIMARY KEY, state TEXT NOT NULL DEFAULT 'queued', name TEXT, device TEXT,"
    "  held INTEGER NOT NULL DEFAULT 0, crashes INTEGER NOT NULL DEFAULT 0,"
    "  created_at INTEGER NOT NULL DEFAULT (strftime('%s')), started_at INTEGER,"
    "  finished_at INTEGER, inputs JSON TEXT NOT NULL, progress JSON TEXT,"
    "  warnings JSON TEXT NOT NULL, error JSON TEXT, plan JSON TEXT NOT NULL, result JSON TEXT,"
    "  active INTEGER AS (held OR finished_at IS NULL));"
    "CREATE INDEX jobs_by_activity ON jobs (active, id);",

    /* `urls` may hold secrets, and is never shown. `revision` counts a job's changes. */
    "ALTER TABLE jobs ADD type TEXT;"
    "ALTER TABLE jobs ADD lane TEXT NOT NULL DEFAULT 'device';"
    "ALTER TABLE jobs ADD priority INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE jobs ADD revision INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE jobs ADD work_at_crash INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE jobs ADD executor TEXT;"
    "ALTER TABLE jobs ADD labels JSON TEXT;"
    "ALTER TABLE jobs ADD urls JSON TEXT;"
    "ALTER TABLE jobs ADD delivery JSON TEXT;"
    "ALTER TABLE jobs ADD idempotency_key TEXT;"
    "ALTER TABLE jobs ADD request_hash TEXT;"
    "UPDATE jobs SET type = json_extract(plan, '$.request.type');"
    "CREATE UNIQUE INDEX jobs_by_key ON jobs (idempotency_key);"
    "CREATE INDEX jobs_by_state ON jobs (state);"
    "CREATE INDEX jobs_by_id ON jobs (id, state, type, labels);"
    /* A job's row is kilobytes long, so no search may read them all, nor all that are queued. */
    "CREATE INDEX jobs_by_turn ON jobs (active, held, lane = 'device', priority DESC, id);"
    "CREATE INDEX jobs_by_name ON jobs (name, active);"
    "CREATE INDEX jobs_by_artifact ON jobs (json_extract(inputs, '$.artifact.sha256'));"
    "CREATE TABLE deliveries ("
    "  id TEXT PRIMARY KEY, job TEXT NOT NULL, url TEXT NOT NULL, body TEXT NOT NULL,"
    "  attempts INTEGER NOT NULL DEFAULT 0, due_at INTEGER NOT NULL DEFAULT 0);"
    "CREATE TABLE partials ("
    "  id TEXT PRIMARY KEY, length INTEGER NOT NULL, offset INTEGER NOT NULL,"
    "  metadata TEXT NOT NULL, expires_at INTEGER NOT NULL);",

    /* See garbage.h. `revision` has one row, which counts transactions. */
    "CREATE TABLE garbage ("
    "  subfolder TEXT NOT NULL, entry TEXT NOT NULL, PRIMARY KEY (subfolder, entry)) WITHOUT ROWID;"
    "CREATE TRIGGER file_added AFTER INSERT ON files BEGIN"
    "  DELETE FROM garbage WHERE subfolder = 'files' AND entry = new.sha256; END;"
    "CREATE TRIGGER file_deleted AFTER DELETE ON files"
    "  WHEN NOT EXISTS (SELECT 1 FROM files WHERE sha256 = old.sha256) BEGIN"
    "  INSERT OR IGNORE INTO garbage VALUES ('files', old.sha256); END;"
    "CREATE TRIGGER job_deleted AFTER DELETE ON jobs BEGIN"
    "  INSERT OR IGNORE INTO garbage VALUES ('jobs', old.id); END;"
    "CREATE TRIGGER partial_deleted AFTER DELETE ON partials BEGIN"
    "  INSERT OR IGNORE INTO garbage VALUES ('uploads', old.id); END;"
    "CREATE TRIGGER partial_completed AFTER UPDATE ON partials WHEN new.offset = new.length BEGIN"
    "  INSERT OR IGNORE INTO garbage VALUES ('uploads', old.id); END;"
    "CREATE TABLE revision (number INTEGER NOT NULL);"
    "INSERT INTO revision VALUES (0);"
    /* Missed gates were known only from their jobs' errors. See verdicts.h. */
    "UPDATE objects SET record = json_set(record, '$.gates', json(missed.verdicts)) FROM ("
    "  SELECT o.name, json_group_array(json_object("
    "    'gate', 'gates', 'limit', NULL, 'value', NULL, 'count', NULL, 'passed', json('false'),"
    "    'job', j.id, 'detail', json_extract(error, '$.detail'))) AS verdicts"
    "  FROM jobs AS j JOIN objects AS o ON o.space = 'model' AND"
    "    o.name = coalesce(j.name, json_extract(inputs, '$.artifact.name')) AND"
    "    (json_extract(o.record, '$.job') = j.id OR"
    "     json_extract(o.record, '$.sha256') = json_extract(inputs, '$.artifact.sha256'))"
    "  WHERE json_extract(error, '$.code') = 'gate-missed' GROUP BY o.name) AS missed"
    "  WHERE space = 'model' AND objects.name = missed.name;",
};

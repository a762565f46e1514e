/* Parquet, through DuckDB, which streams each row as JSON. It may open that one file, and can load
 * no extension. */
#include <fcntl.h>
#include <unistd.h>

#include "core/base/memory.h"
#include "core/text/formats/duckdb.h"
#include "core/text/formats/fields.h"
#include "core/text/formats/format.h"

typedef struct {
    qd_duckdb api;
    void *database, *connection;
    const qd_scan *scan;
    qd_text members; /* SQL for a row's columns */
} reader;

static bool fail_reading(const char *cause, qd_error *err) {
    return qd_fail(err, QD_INVALID,
                   "The Parquet file cannot be read (%.*s). Send the whole file again, or its rows "
                   "as JSONL.",
                   cause ? (int)strcspn(cause, "\n") : 0, cause ? cause : "");
}

static bool start(reader *in, qd_error *err) {
    static const char *const settings[][2] = {
        {"autoinstall_known_extensions", "false"},
        {"autoload_known_extensions", "false"},
        {"enable_external_file_cache", "false"},
        {"temp_directory", ""},
        {"memory_limit", "2GB"},
        {"threads", "1"},
    };
    void *config = NULL;
    bool ok = !in->api.create_config(&config);
    for (size_t i = 0; ok && i < QD_COUNT(settings); i++)
        ok = !in->api.set_config(config, settings[i][0], settings[i][1]);
    ok = ok && !in->api.open_ext(NULL, &in->database, config, NULL) &&
         !in->api.connect(in->database, &in->connection);
    in->api.destroy_config(&config);
    return ok || qd_fail(err, QD_INTERNAL, "This libduckdb does not start. Install version 1.5.");
}

/* Gives `to` the first column, which holds strings and no NULL. Without `to` there are no rows. */
static bool run(reader *in, const char *query, const qd_scan *to, qd_error *err) {
    const qd_duckdb *api = &in->api;
    void *statement = NULL, *chunk;
    qd_duckdb_result result = {0};
    bool ok = (!api->prepare(in->connection, query, &statement) ||
               fail_reading(api->prepare_error(statement), err)) &&
              (!api->execute_prepared_streaming(statement, &result) ||
               fail_reading(api->result_error(&result), err));
    for (int64_t number = 0; ok && to && (chunk = api->fetch_chunk(result));) {
        qd_duckdb_string *strings = api->vector_get_data(api->data_chunk_get_vector(chunk, 0));
        for (uint64_t i = 0; ok && i < api->data_chunk_get_size(chunk); i++)
            ok = to->take(to->context, (qd_view){api->string_t_data(&strings[i]), strings[i].size},
                          ++number, err);
        api->destroy_data_chunk(&chunk);
    }
    if (ok && api->result_error(&result))
        ok = fail_reading(api->result_error(&result), err);
    api->destroy_result(&result);
    api->destroy_prepare(&statement);
    return ok;
}

/* `column` is its name, behind a 1 if it holds text. One of no use may be large or hold images, so
 * it keeps only as much as shows that its text is left out. */
static bool add_column(void *context, qd_view column, int64_t number, qd_error *err) {
    (void)err;
    reader *in = context;
    qd_view name = qd_view_from(column, 1);
    qd_text_add(&in->members, number > 1 ? QD_VIEW(", \"") : QD_VIEW("\""));
    qd_text_add_replacing(&in->members, name, QD_VIEW("\""), QD_VIEW("\"\""));
    QD_AUTOFREE char *value = qd_field_is_used(name, in->scan->field)
                                  ? qd_format("\" := #%d", (int)number)
                              : column.bytes[0] == '1' && !in->scan->field
                                  ? qd_format("\" := left(to_json(#%d) ->> '$', 200)", (int)number)
                                  : NULL;
    qd_text_add(&in->members, qd_view_of(value ? value : "\" := NULL"));
    return true;
}

static void drop_nulls(json_t *value) {
    size_t i;
    const char *key;
    void *next;
    json_t *item;
    json_array_foreach (value, i, item)
        drop_nulls(item);
    json_object_foreach_safe (value, next, key, item)
        if (json_is_null(item))
            json_object_del(value, key);
        else
            drop_nulls(item);
}

/* Parquet gives each tool's schema and each call's arguments the members of all others, as nulls
 * that a template would print. */
static bool take_row(void *context, qd_view bytes, int64_t number, qd_error *err) {
    const qd_scan *scan = context;
    bool has_tools = qd_view_find(bytes, QD_VIEW("\"arguments\":{")) ||
                     qd_view_find(bytes, QD_VIEW("\"parameters\":{"));
    json_auto_t *row =
        has_tools && bytes.size <= QD_MAX_ROW_BYTES ? qd_field_parse(bytes, NULL) : NULL;
    if (!row)
        return scan->take(scan->context, bytes, number, err);
    const char *key;
    json_t *column;
    json_object_foreach (row, key, column)
        drop_nulls(column);
    return qd_scan_take_object(scan, row, number, err);
}

/* By descriptor, since DuckDB would take a path's * and [ for a pattern. */
static bool read_rows(reader *in, int file, qd_error *err) {
    QD_AUTOFREE char *path = qd_format("'/proc/self/fd/%d'", file);
    QD_AUTOFREE char *allow = qd_format("SET allowed_paths = [%s]", path);
    QD_AUTOFREE char *names = qd_format(
        "SELECT (column_type LIKE '%%VARCHAR%%' AND column_type NOT LIKE '%%BLOB%%')::INT "
        "|| column_name FROM (DESCRIBE FROM read_parquet(%s))",
        path);
    if (!run(in, allow, NULL, err) || !run(in, "SET enable_external_access = false", NULL, err) ||
        !run(in, names, &(qd_scan){.take = add_column, .context = in}, err))
        return false;
    QD_AUTOFREE char *rows = qd_format(
        "SELECT to_json(struct_pack(%.*s)) FROM read_parquet(%s, binary_as_string = true)",
        (int)in->members.size, qd_text_view(&in->members).bytes, path);
    return run(in, rows, &(qd_scan){.take = take_row, .context = (void *)in->scan}, err);
}

bool qd_parquet_scan(const qd_scan *scan, qd_error *err) {
    reader in = {.scan = scan};
    if (!qd_duckdb_load(&in.api, err))
        return false;
    int file = open(scan->source->path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return qd_fail_errno(err, "Cannot open the corpus");
    bool ok = start(&in, err) && read_rows(&in, file, err);
    in.api.disconnect(&in.connection);
    in.api.close(&in.database);
    free(in.members.bytes);
    close(file);
    return ok;
}

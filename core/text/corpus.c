#include "core/text/corpus.h"

#include <inttypes.h>

#include "core/base/memory.h"
#include "core/text/formats/format.h"

enum { MAX_ROWS = 1 << 30, READS_PER_EVICTION = 64 };
/* What a preview reads: lines are only counted, and any other rows are parsed or unpacked. */
enum { PREVIEW_LINE_BYTES = 1 << 30, PREVIEW_BYTES = 32 << 20 };

typedef struct {
    size_t start, size;
    int64_t number;
} place;

struct qd_corpus {
    qd_corpus_file source;
    const qd_corpus_format *format;
    char *field;
    qd_mapping converted; /* the rows, unless they are pieces of the source */
    qd_mapping places;
    size_t reads;
    bool is_preview; /* there are rows after those that it has */
};

/* One pass over the rows, which either checks them or notes their places. */
typedef struct {
    qd_corpus *corpus;
    int64_t seen;
    size_t bytes;

    qd_corpus_row row;
    json_int_t filled;

    FILE *converted, *places;
    size_t enough; /* bytes of rows, after which the pass stops */
} pass;

static bool blame(const qd_corpus *corpus, int64_t number, qd_error *err) {
    return qd_fail_within(err, "%s %" PRId64 " of the corpus", corpus->format->unit, number);
}

static bool read_row(const qd_corpus *corpus, qd_view bytes, int64_t number, qd_corpus_row *row,
                     qd_error *err) {
    if (!qd_line_check(bytes, err))
        return blame(corpus, number, err);
    if (!qd_corpus_is_text(corpus))
        return qd_row_read_json(row, bytes, corpus->field, err) || blame(corpus, number, err);
    qd_row_read_text(row, bytes);
    return true;
}

static bool count_row(pass *over, qd_view bytes, qd_error *err) {
    if (++over->seen > MAX_ROWS)
        return qd_fail(err, QD_TOO_LARGE,
                       "The corpus is over the limit of %d rows. Send a part of it.", MAX_ROWS);
    over->bytes += bytes.size;
    return qd_corpus_file_check_expansion(&over->corpus->source, over->bytes, err);
}

static bool check_row(void *context, qd_view bytes, int64_t number, qd_error *err) {
    pass *over = context;
    if (!count_row(over, bytes, err) || !read_row(over->corpus, bytes, number, &over->row, err))
        return false;
    over->filled += !qd_row_is_empty(&over->row);
    return true;
}

static bool place_row(void *context, qd_view bytes, int64_t number, qd_error *err) {
    pass *over = context;
    if (over->bytes > over->enough) {
        over->corpus->is_preview = true;
        return false;
    }
    place at = {over->bytes, bytes.size, number};
    if (!over->converted)
        at.start = (size_t)(bytes.bytes - qd_corpus_file_view(&over->corpus->source).bytes);
    return count_row(over, bytes, err) && qd_spool_add(over->places, &at, sizeof at, err) &&
           (!over->converted || qd_spool_add(over->converted, bytes.bytes, bytes.size, err));
}

static bool scan(pass *over, bool (*take)(void *, qd_view, int64_t, qd_error *), qd_error *err) {
    qd_corpus *corpus = over->corpus;
    qd_scan rows = {
        .source = &corpus->source, .field = corpus->field, .take = take, .context = over};
    return corpus->format->scan(&rows, err);
}

/* The upload checked every row, so where the source is cut, a fault in its rows is that cut. */
static bool place_rows(qd_corpus *corpus, const char *path, qd_error *err) {
    bool in_place = corpus->format->in_place, cut = corpus->source.cut;
    bool are_lines = qd_corpus_is_text(corpus) || strcmp(corpus->format->name, "jsonl") == 0;
    size_t enough = corpus->source.enough;
    pass over = {.corpus = corpus,
                 .places = qd_spool_open(path, err),
                 .converted = in_place ? NULL : qd_spool_open(path, err),
                 .enough = enough != QD_WHOLE && are_lines ? PREVIEW_LINE_BYTES : enough};
    bool ok =
        over.places && (in_place || over.converted) &&
        (scan(&over, place_row, err) || corpus->is_preview || (cut && err->code == QD_INVALID)) &&
        qd_spool_map(over.places, &corpus->places, err) &&
        (in_place || qd_spool_map(over.converted, &corpus->converted, err));
    corpus->is_preview |= cut;
    qd_spool_close(over.places);
    qd_spool_close(over.converted);
    return ok;
}

static qd_corpus *identify(const char *path, const char *format, const char *field, size_t enough,
                           qd_error *err) {
    qd_corpus *corpus = QD_NEW(qd_corpus, 1);
    corpus->field = field ? qd_format("%s", field) : NULL;
    bool reads_from_end = format && strcmp(format, "parquet") == 0;
    if (qd_corpus_file_open(&corpus->source, path, reads_from_end ? QD_WHOLE : enough, err))
        corpus->format = qd_corpus_format_choose(&corpus->source, format, field, err);
    corpus->source.enough = enough;
    if (corpus->format)
        return corpus;
    qd_corpus_free(corpus);
    return NULL;
}

json_t *qd_corpus_describe(const char *path, const char *format, const char *field, qd_error *err) {
    qd_corpus *corpus = identify(path, format, field, QD_WHOLE, err);
    pass over = {.corpus = corpus};
    bool ok = corpus && scan(&over, check_row, err) &&
              (over.filled || qd_fail(err, QD_INVALID,
                                      "The corpus is empty. Send text, or rows such as {\"text\": "
                                      "\"...\"}, or name the field that has text with ?field=."));
    json_t *about = ok ? json_pack("{s:s,s:s*,s:I}", "format", corpus->format->name, "field", field,
                                   "rows", over.filled)
                       : NULL;
    qd_row_free(&over.row);
    qd_corpus_free(corpus);
    return about;
}

static qd_corpus *open_rows(const char *path, const char *format, const char *field, size_t enough,
                            qd_error *err) {
    qd_corpus *corpus = identify(path, format, field, enough, err);
    if (corpus && place_rows(corpus, path, err))
        return corpus;
    qd_corpus_free(corpus);
    return NULL;
}

qd_corpus *qd_corpus_open(const char *path, const char *format, const char *field, qd_error *err) {
    return open_rows(path, format, field, QD_WHOLE, err);
}

qd_corpus *qd_corpus_preview(const char *path, const char *format, const char *field,
                             qd_error *err) {
    return open_rows(path, format, field, PREVIEW_BYTES, err);
}

bool qd_corpus_is_whole(const qd_corpus *corpus) {
    return !corpus->is_preview;
}

void qd_corpus_free(qd_corpus *corpus) {
    if (!corpus)
        return;
    qd_corpus_file_close(&corpus->source);
    qd_mapping_close(&corpus->converted);
    qd_mapping_close(&corpus->places);
    free(corpus->field);
    free(corpus);
}

bool qd_corpus_is_text(const qd_corpus *corpus) {
    return strcmp(corpus->format->name, "text") == 0;
}

int32_t qd_corpus_size(const qd_corpus *corpus) {
    int32_t rows = (int32_t)(corpus->places.size / sizeof(place));
    return rows - (rows && corpus->source.cut); /* the last may have lost its end */
}

static place place_of(const qd_corpus *corpus, int32_t index) {
    return ((const place *)corpus->places.bytes)[index];
}

bool qd_corpus_read(qd_corpus *corpus, int32_t index, qd_corpus_row *row, qd_error *err) {
    qd_mapping rows = corpus->format->in_place ? corpus->source.content : corpus->converted;
    if (++corpus->reads % READS_PER_EVICTION == 0) { /* each read maps its neighbours too */
        qd_mapping_evict(rows.bytes, rows.size);
        qd_mapping_evict(corpus->places.bytes, corpus->places.size);
    }
    place at = place_of(corpus, index);
    return read_row(corpus, (qd_view){(const char *)rows.bytes + at.start, at.size}, at.number, row,
                    err);
}

bool qd_corpus_blame(const qd_corpus *corpus, int32_t index, qd_error *err) {
    return blame(corpus, place_of(corpus, index).number, err);
}

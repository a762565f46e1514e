#include "core/base/journal.h"

#include <string.h>
#include <unistd.h>

#include "core/base/claim.h"
#include "core/base/file.h"
#include "core/base/memory.h"

typedef struct {
    const char *journal;
    const qd_pieces *work;
    qd_progress progress;
    int32_t first, count; /* the piece's items */
} piece;

static bool advance(piece *p) {
    p->first += p->count;
    if (p->first >= p->work->items)
        return false;
    p->count = p->work->size ? p->work->size(p->work->context, p->first) : 1;
    return true;
}

bool qd_columns_load(qd_column_items items, const char *path) {
    qd_mapping file;
    if (!qd_mapping_open(&file, path, &(qd_error){0}))
        return false;
    const qd_column *columns = items.columns, *end = columns + QD_MAX_COLUMNS;
    size_t count = (size_t)items.count, item_bytes = 0;
    for (const qd_column *column = columns; column < end; column++)
        item_bytes += column->item_bytes;
    bool whole = file.size == count * item_bytes;
    for (const uint8_t *from = file.bytes; whole && columns < end; columns++) {
        size_t size = count * columns->item_bytes;
        if (size)
            memcpy((char *)columns->data + items.first * columns->item_bytes, from, size);
        from += size;
    }
    qd_mapping_close(&file);
    return whole;
}

bool qd_columns_save(qd_column_items items, const char *path, qd_error *err) {
    qd_writer *writer = qd_writer_open(path, err);
    if (!writer)
        return false;
    for (const qd_column *column = items.columns; column < items.columns + QD_MAX_COLUMNS; column++)
        if (column->item_bytes)
            qd_writer_add(writer, (char *)column->data + items.first * column->item_bytes,
                          items.count * column->item_bytes);
    return qd_writer_commit(writer, err);
}

static void report(void *context, int64_t done, int64_t total) {
    const piece *p = context;
    qd_progress_report(p->progress, p->first * total + done * p->count, p->work->items * total);
}

static void obtain(piece *p, int claims) {
    QD_AUTOFREE char *path = qd_format("%s/%d", p->journal, p->first);
    qd_column_items items = {p->work->columns, p->first, p->count};
    if (!qd_columns_load(items, path)) {
        report(p, 0, p->work->steps);
        p->work->make(p->work->context, p->first, (qd_progress){report, p});
        /* A failure costs only a repeat of this piece, should anybody else want it. */
        qd_columns_save(items, path, &(qd_error){0});
    }
    qd_claim_release(claims, p->first);
}

void qd_journal_run(const char *journal, qd_pieces work, qd_progress progress) {
    if (!journal) {
        for (piece p = {.work = &work}; advance(&p);)
            work.make(work.context, p.first, (qd_progress){0});
        return;
    }
    qd_folder_make(journal, &(qd_error){0});
    QD_AUTOFREE char *path = qd_format("%s/claims", journal);
    int claims = qd_claims_open(path);
    QD_AUTOFREE bool *taken = QD_NEW(bool, work.items);
    for (piece p = {journal, &work, progress}; advance(&p);) {
        taken[p.first] = !qd_claim_try(claims, p.first);
        if (!taken[p.first])
            obtain(&p, claims);
    }
    /* What another process had is on disk once it lets go, unless it died. */
    for (piece p = {journal, &work}; advance(&p);)
        if (taken[p.first]) {
            qd_claim_wait(claims, p.first);
            obtain(&p, claims);
        }
    close(claims);
}

#include "core/base/lines.h"

#include <inttypes.h>

#include "core/base/file.h"

enum { RESIDENT_BYTES = 4 << 20 };

qd_lines qd_lines_of(qd_view file) {
    return (qd_lines){.rest = file, .resident = file.bytes};
}

/* The ranges overlap, since a page fault also maps pages before its own. */
static void evict_behind(qd_lines *in) {
    size_t behind = (size_t)(in->rest.bytes - in->resident);
    if (behind > RESIDENT_BYTES) {
        qd_mapping_evict(in->resident, behind);
        in->resident = in->rest.bytes - RESIDENT_BYTES / 2;
    }
}

/* Searches in short windows, so that a file with only one kind of ending takes linear time. */
static size_t line_size(qd_view text) {
    enum { WINDOW = 256 };
    size_t at = 0;
    while (at < text.size && at <= QD_MAX_ROW_BYTES + WINDOW) {
        const char *start = text.bytes + at;
        size_t size = text.size - at < WINDOW ? text.size - at : WINDOW;
        const char *feed = memchr(start, '\n', size);
        const char *carriage = memchr(start, '\r', feed ? (size_t)(feed - start) : size);
        if (carriage || feed)
            return (size_t)((carriage ? carriage : feed) - text.bytes);
        at += size;
    }
    return at;
}

bool qd_lines_next_raw(qd_lines *in) {
    if (!in->rest.size)
        return false;
    evict_behind(in);
    in->number++;
    in->line = in->raw = qd_view_cut(in->rest, 0, line_size(in->rest));
    in->rest = qd_view_from(in->rest, in->raw.size);
    in->rest = qd_view_after(qd_view_after(in->rest, QD_VIEW("\r")), QD_VIEW("\n"));
    if (in->raw.size <= QD_MAX_ROW_BYTES) {
        in->raw = qd_view_after(in->raw, QD_VIEW("\uFEFF")); /* files get concatenated */
        in->line = qd_view_trim_end(in->raw);
    }
    return true;
}

bool qd_lines_next(qd_lines *in) {
    while (qd_lines_next_raw(in))
        if (in->line.size)
            return true;
    return false;
}

void qd_lines_skip(qd_lines *in, size_t size) {
    evict_behind(in);
    const char *bytes = in->rest.bytes;
    for (size_t i = 0; i < size; i++)
        in->number += bytes[i] == '\n' ||
                      (bytes[i] == '\r' && (i + 1 == in->rest.size || bytes[i + 1] != '\n'));
    in->rest = qd_view_from(in->rest, size);
}

bool qd_row_check_size(size_t size, qd_error *err) {
    return size <= QD_MAX_ROW_BYTES ||
           qd_fail(err, QD_TOO_LARGE, "It is over the limit of %d MiB for a row. Split it.",
                   QD_MAX_ROW_BYTES >> 20);
}

bool qd_line_check(qd_view line, qd_error *err) {
    if (memchr(line.bytes, 0, line.size))
        return qd_fail(err, QD_INVALID,
                       "It holds a NUL byte, so the file is binary, or UTF-16 with no byte-order "
                       "mark. Save it as UTF-8.");
    if (!qd_row_check_size(line.size, err))
        return false;
    size_t valid = qd_view_valid(line);
    return valid == line.size ||
           qd_fail(err, QD_INVALID,
                   "Its byte %zu (0x%02X) is not UTF-8. Save the file as UTF-8 (\"CSV UTF-8\" in "
                   "Excel), or convert it with iconv.",
                   valid + 1, (uint8_t)line.bytes[valid]);
}

bool qd_line_blame(int64_t number, qd_error *err) {
    return qd_fail_within(err, "Line %" PRId64 " of the corpus", number);
}

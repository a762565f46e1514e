/* For the migration to schema 3. Until then, a row with a "text", a "prompt" or a "question" was
 * read from that alone, whatever else it had. A stored corpus keeps its column by naming it. */
#pragma once

/* The field to put into the record of a corpus that has none, as a static string. NULL where the
 * usual names give the same, where no one field reads all its rows, and for an unreadable file. */
const char *qd_corpus_former_field(const char *path, const char *format);

/* Files: mapping, durable writing and walking. Errors name a file by its last component only,
 * since they reach clients, who should not learn the server's paths. */
#pragma once

#include <stdint.h>

#include "core/base/error.h"
#include "core/base/hash.h"

const char *qd_path_name(const char *path);
bool qd_path_exists(const char *path);

/* A whole file, read-only. An empty file has size 0 and readable `bytes`. */
typedef struct {
    const uint8_t *bytes;
    size_t size;
} qd_mapping;

bool qd_mapping_open(qd_mapping *mapping, const char *path, qd_error *err);
/* Accepts a zeroed mapping. */
void qd_mapping_close(qd_mapping *mapping);
/* Refuses the Git LFS pointer that a plain clone leaves in place of a big file. */
bool qd_mapping_check_present(qd_mapping mapping, qd_error *err);
/* Drops a range's pages from this process, so that one pass over a big file needs no memory. */
void qd_mapping_evict(const void *bytes, size_t size);
/* Starts reading a range into the page cache, at no cost in this process's memory. It waits
 * whenever the disk's queue is full. */
void qd_mapping_prefetch(const void *bytes, size_t size);

/* A file that appears whole or not at all. */
typedef struct qd_writer qd_writer;

/* Starts a temporary file beside `path`. */
qd_writer *qd_writer_open(const char *path, qd_error *err);
/* A failure is kept, and reported by qd_writer_commit. */
void qd_writer_add(qd_writer *writer, const void *bytes, size_t size);
/* Syncs, renames and syncs the folder. Frees the writer either way. */
bool qd_writer_commit(qd_writer *writer, qd_error *err);

/* A small file as a string, which the caller frees. */
char *qd_file_read_text(const char *path, qd_error *err);
/* The size of the UTF-8 byte-order mark that these bytes start with, or 0. */
size_t qd_byte_order_mark(const void *bytes, size_t size);
bool qd_file_write(const char *path, const void *bytes, size_t size, qd_error *err);
bool qd_file_hash(const char *path, qd_digest *digest, int64_t *size, qd_error *err);

/* Makes a folder and its parents; qd_folder_make_for makes the folder that will hold `path`. */
bool qd_folder_make(const char *path, qd_error *err);
bool qd_folder_make_for(const char *path, qd_error *err);
/* Makes the name `path` durable by syncing the folder that holds it. */
bool qd_folder_sync_for(const char *path, qd_error *err);
/* Durably, as qd_file_write does. */
bool qd_file_copy(const char *from, const char *to, qd_error *err);
/* Removes a file or a tree, if it is there. Never follows links. */
void qd_path_remove(const char *path);

/* Visits each file under `folder` in name order, by its relative path. Follows links. */
typedef bool qd_file_visitor(void *context, const char *relative, qd_error *err);
bool qd_folder_walk(const char *folder, qd_file_visitor *visit, void *context, qd_error *err);
/* Visits the name of each entry of `folder` itself, of any kind and in any order. */
bool qd_folder_list(const char *folder, qd_file_visitor *visit, void *context, qd_error *err);

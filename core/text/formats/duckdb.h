/* The part of DuckDB's C API that reads Parquet. The library is larger than all of quantd, so it is
 * optional, and loaded only when a Parquet file comes. */
#pragma once

#include <stdint.h>

#include "core/base/error.h"

typedef struct {
    uint64_t reserved[6];
} qd_duckdb_result;

typedef struct {
    uint32_t size;
    char reserved[12];
} qd_duckdb_string;

/* Each is duckdb_NAME. Those that give an int give 0 for success. */
typedef struct {
    int (*create_config)(void **config);
    int (*set_config)(void *config, const char *name, const char *value);
    void (*destroy_config)(void **config);
    int (*open_ext)(const char *path, void **database, void *config, char **error);
    void (*close)(void **database);
    int (*connect)(void *database, void **connection);
    void (*disconnect)(void **connection);
    int (*prepare)(void *connection, const char *query, void **statement);
    const char *(*prepare_error)(void *statement);
    void (*destroy_prepare)(void **statement);
    int (*execute_prepared_streaming)(void *statement, qd_duckdb_result *result);
    const char *(*result_error)(qd_duckdb_result *result);
    void (*destroy_result)(qd_duckdb_result *result);
    void *(*fetch_chunk)(qd_duckdb_result result);
    uint64_t (*data_chunk_get_size)(void *chunk);
    void *(*data_chunk_get_vector)(void *chunk, uint64_t column);
    void (*destroy_data_chunk)(void **chunk);
    void *(*vector_get_data)(void *vector);
    const char *(*string_t_data)(qd_duckdb_string *string);
} qd_duckdb;

/* Loads the file that QUANTD_DUCKDB names, or else libduckdb.so from the linker's path. */
bool qd_duckdb_load(qd_duckdb *api, qd_error *err);

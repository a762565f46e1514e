#include "core/text/formats/duckdb.h"

#include <dlfcn.h>
#include <stdlib.h>

#define FIND(name) (*(void **)&api->name = dlsym(library, "duckdb_" #name))

bool qd_duckdb_load(qd_duckdb *api, qd_error *err) {
    const char *path = getenv("QUANTD_DUCKDB");
    /* In a namespace of its own, since it may need a newer libstdc++ than libarchive brought in.
     * Namespaces are few, so it stays loaded. */
    static void *library;
    if (!library)
        library = dlmopen(LM_ID_NEWLM, path && *path ? path : "libduckdb.so", RTLD_NOW);
    if (library && FIND(create_config) && FIND(set_config) && FIND(destroy_config) &&
        FIND(open_ext) && FIND(close) && FIND(connect) && FIND(disconnect) && FIND(prepare) &&
        FIND(prepare_error) && FIND(destroy_prepare) && FIND(execute_prepared_streaming) &&
        FIND(result_error) && FIND(destroy_result) && FIND(fetch_chunk) &&
        FIND(data_chunk_get_size) && FIND(data_chunk_get_vector) && FIND(destroy_data_chunk) &&
        FIND(vector_get_data) && FIND(string_t_data))
        return true;
    return qd_fail(
        err, QD_INVALID,
        "The corpus is a Parquet file, and this server cannot load libduckdb to read it. "
        "Send the rows as JSONL, as Dataset.to_json writes them, or install libduckdb "
        "1.5 on the server and set QUANTD_DUCKDB to its path.");
}

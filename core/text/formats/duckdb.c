#include "core/text/formats/duckdb.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>

#define FIND(name) (*(void **)&api->name = dlsym(library, "duckdb_" #name))

/* A namespace of its own, since DuckDB may need a newer libstdc++ than libarchive brought in.
 *
 * The copy of libc in it hands out keys for thread-specific data from 0 again, although both copies
 * keep that data in the same slots. DuckDB would overwrite OpenSSL's, so the low keys are used up.
 */
static Lmid_t new_namespace(void) {
    Lmid_t space = LM_ID_NEWLM;
    void *threads = dlmopen(LM_ID_NEWLM, "libpthread.so.0", RTLD_NOW);
    int (*create_key)(pthread_key_t *, void (*)(void *)) = NULL;
    if (threads && dlinfo(threads, RTLD_DI_LMID, &space) == 0)
        *(void **)&create_key = dlsym(threads, "pthread_key_create");
    for (int i = 0; create_key && i < PTHREAD_KEYS_MAX / 2; i++)
        create_key(&(pthread_key_t){0}, NULL);
    return space;
}

bool qd_duckdb_load(qd_duckdb *api, qd_error *err) {
    const char *path = getenv("QUANTD_DUCKDB");
    static Lmid_t space; /* namespaces are few, so it stays loaded */
    static void *library;
    space = space ? space : new_namespace();
    if (!library)
        library = dlmopen(space, path && *path ? path : "libduckdb.so", RTLD_NOW);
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

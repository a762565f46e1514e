/* quantd's own format, which holds any integer grid and run-time transforms. It comes with a loader
 * for PyTorch. */
#include "core/base/memory.h"
#include "core/export/formats/shard_sizes.h"
#include "core/export/formats/sharded.h"
#include "core/export/loader/loader.h"

static void describe(json_t *manifest, const qd_export *export) {
    json_object_set_new(
        manifest, "runtimes",
        json_pack("[s s*]", "quantd", qd_has_model_class(export) ? "pytorch" : NULL));
}

/* transformers passes over a quant_method that it does not know, and would give a model with random
 * weights. It refuses this file name, and quotes it. */
static void configure(json_t *config, const qd_export *export) {
    (void)export;
    json_object_set_new(config, "transformers_weights",
                        json_string("none: load this model with its quantd_loader.py"));
}

static bool write_files(const qd_export *export, const qd_checkpoint *shards, qd_error *err) {
    QD_AUTOFREE char *path = qd_format("%s/quantd_loader.py", export->folder);
    return qd_sharded_write(export, shards, err) &&
           qd_file_write(path, qd_loader_source, qd_loader_size, err);
}

static double size(const qd_artifact_sizes *sizes) {
    return sizes->shards + (double)qd_loader_size;
}

static void write_loading(FILE *card, const json_t *manifest, const qd_family *family) {
    const char *arguments = qd_card_begin_python(card, manifest, family, "pytorch",
                                                 "the loader that lies beside the weights");
    fprintf(card, "from quantd_loader import load\n\nmodel = load(\"FOLDER\"%s)\n```\n", arguments);
}

const qd_artifact_format qd_quantd_format = {
    .name = "quantd",
    .transforms = true,
    .keeps_shards = true,
    .part_bytes = qd_sharded_part_bytes,
    .other_bytes = qd_sharded_other_bytes,
    .describe = describe,
    .configure = configure,
    .write = write_files,
    .size = size,
    .stored_bits = qd_sharded_bits,
    .write_loading = write_loading,
    .open = qd_sharded_open,
};

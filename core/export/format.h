/* The formats of artifacts. Each is a file in formats/, and is listed in format.c.
 * docs/extending.md says how to add one. */
#pragma once

#include <stdio.h>

#include "core/checkpoint/origin.h"
#include "core/quant/recipe.h"

enum { QD_FORMAT_VERSION = 1 };

typedef struct qd_artifact_format qd_artifact_format;

/* An artifact that is being made, from shards that are all written, or being sized. */
typedef struct {
    const qd_artifact_format *format;
    const json_t *request; /* the job's; qd_artifact_finish takes it from the manifest */
    const char *folder, *shard_folder;
    qd_origin origin; /* the folders that `source` was opened from */
    const qd_checkpoint *source;
    const qd_arch *arch; /* the written model's */
    const qd_assignment *assignment;
    qd_device *device;
    const json_t *listings; /* qd_file_listing of files that are hashed already, by their names */
} qd_export;

/* What is known of an artifact before it is made, in bytes. */
typedef struct {
    const qd_arch *arch;
    const qd_assignment *assignment;
    const json_t *request;
    qd_type type;       /* the source's */
    double unquantized; /* the values that keep their type */
    double shards;      /* those, with the rest as shards store them, and their headers */
    double tokenizer;   /* the source's files */
} qd_artifact_sizes;

struct qd_artifact_format {
    const char *name;
    /* What it can hold beside integer weights. */
    bool float_grids, ggml_types, transforms, packed_tables;
    /* vLLM and SGLang load it, which fuse a layer's experts and have kernels for 4 and 8 bits. */
    bool for_servers;
    bool keeps_shards; /* as its own files, so that they are worth hashing as they are written */
    int32_t group;     /* the default, or 0 for the largest that fits the model */

    /* Optional: changes a scheme's grids to those that it stores without loss. */
    void (*adapt)(qd_scheme *);
    /* Optional: why it cannot hold these grids, to follow "cannot hold this job:", or NULL. */
    const char *(*objection)(const qd_arch *, const qd_assignment *);
    /* Optional: refuses grids that it can hold, but that its runtimes cannot load side by side. */
    bool (*check_mix)(const qd_arch *, const qd_assignment *, qd_error *);
    /* Optional: the objections that need the checkpoint and the tokenizer's folder. Adds a sentence
     * to `warnings` for each thing that the artifact will lack. */
    bool (*check)(const char *folder, const qd_weights *, json_t *warnings, qd_error *);

    /* For budgets, which need neither shards nor a device. The weights' files never take more than
     * `part_bytes` of each part of each linear, embedding and head, and `other_bytes` once. That
     * is for files of at most `total`, and is -1 on failure. */
    int64_t (*part_bytes)(const qd_export *, const qd_tensor_spec *, int32_t part);
    int64_t (*other_bytes)(const qd_export *, int64_t total, qd_error *);
    /* Optional: whether a budget may give a part another grid than the one before it. */
    bool (*parts_may_differ)(const qd_tensor_spec *, int32_t part);

    /* Adds "runtimes", and whatever else says where it runs. */
    void (*describe)(json_t *manifest, const qd_export *);
    /* Optional: completes config.json, which has a quantization_config that names the format. */
    void (*configure)(json_t *config, const qd_export *);
    /* Writes the weights' files, beside the config and the side files. */
    bool (*write)(const qd_export *, const qd_checkpoint *shards, qd_error *);
    /* Optional: the bytes that `write` will write, if not just the shards'. */
    double (*size)(const qd_artifact_sizes *);
    /* Optional: has a counting device hold and move what `write` will. */
    void (*count_writing)(qd_device *, const qd_weights *, const qd_assignment *);
    /* Of all that it stores for the quantized modules, but for their biases. */
    double (*stored_bits)(const qd_export *, const qd_tensors *shards);
    /* The card's lines on loading it. */
    void (*write_loading)(FILE *card, const json_t *manifest, const qd_family *);
    qd_weights *(*open)(const char *folder, qd_error *);
};

extern const qd_artifact_format qd_compressed_tensors_format, qd_quantd_format, qd_gguf_format;
/* In the order of preference, and NULL after the last. */
extern const qd_artifact_format *const qd_artifact_formats[];

/* NULL if there is none. */
const qd_artifact_format *qd_artifact_format_named(const char *name);

/* With the grids that the format stores for it. */
qd_scheme qd_adapted_scheme(const qd_artifact_format *format, qd_scheme_request request);
bool qd_loads_zero_points(const qd_artifact_format *format, const qd_arch *arch);
/* What a weight takes in a row of `cols`, with its share of the scales and zero points. */
double qd_stored_bits(qd_typed_grid typed, int64_t cols);

/* What the source has one module of a matrix in. A head that it lacks is like its embedding. */
const char *qd_stored_dtype(const qd_checkpoint *source, const qd_tensor_spec *spec, int32_t part,
                            int32_t expert);

/* NULL if the format can hold what the recipe makes of this model, or else why it cannot. */
const char *qd_artifact_format_objection(const qd_artifact_format *format, const qd_recipe *recipe,
                                         const qd_arch *arch);

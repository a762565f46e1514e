/* GGUF files, for llama.cpp. An artifact holds one, or the splits of one, beside the source's
 * config and side files. */
#pragma once

#include "core/checkpoint/checkpoint.h"
#include "core/checkpoint/origin.h"
#include "core/quant/assignment.h"

#define QD_GGUF_FILE "model.gguf"
#define QD_GGUF_SPLIT_BYTES 49000000000 /* the Hub takes files of 50 GB */

/* One of llama-quantize's names. */
typedef struct {
    const char *name;
    int32_t file_type; /* general.file_type */
    const char *type;  /* its main one: a grid type's name, or a float's in safetensors */
    const char *alias; /* or NULL */
} qd_gguf_preset;

extern const qd_gguf_preset qd_gguf_presets[]; /* about by size; the last has no name */

/* By its name or alias, in any letter case. NULL if there is none, or for NULL. */
const qd_gguf_preset *qd_gguf_preset_named(const char *name);
/* False for the floats. */
bool qd_gguf_preset_quantizes(const qd_gguf_preset *preset);
/* The one that a job's `scheme` names, or NULL. */
const qd_gguf_preset *qd_gguf_preset_of(const json_t *request);
/* Whether a name stands for a size, which any types may fill. The others are floats, and the types
 * with blocks of 32, which people choose for their kernels. False for NULL. */
bool qd_gguf_preset_is_budget(const qd_gguf_preset *preset);
/* The preset's name for a float, or else `source_type`'s: what a matrix with no grid is kept as. */
const char *qd_gguf_float_type(const json_t *request, qd_type source_type);
/* What the linears, the embedding and the head take in llama-quantize's file of that name. */
int64_t qd_gguf_preset_bytes(const qd_gguf_preset *preset, const qd_arch *arch);
/* The names of the types that it gives those two. "F16" where 32 does not divide the width. */
const char *qd_gguf_preset_embedding(const qd_gguf_preset *preset, const qd_arch *arch);
const char *qd_gguf_preset_layer_inputs(const qd_gguf_preset *preset, const qd_arch *arch);
const char *qd_gguf_preset_head(const qd_gguf_preset *preset, const qd_arch *arch);

/* NULL if llama.cpp can run this architecture, or else why not, to follow "GGUF cannot hold this:".
 */
const char *qd_gguf_objection(const qd_arch *arch);
/* The same of how its fused projections are quantized. */
const char *qd_gguf_parts_objection(const qd_arch *arch, const qd_assignment *assignment);
/* Whether a part is in the same tensor of the file as the one before it. */
bool qd_gguf_part_is_fused(const qd_tensor_spec *spec, int32_t part);
/* Whether the file has a head. Some families need one even if it is tied, and the embedding is then
 * stored twice. */
bool qd_gguf_has_head(const qd_arch *arch);

/* The objections that need the checkpoint itself: to its biases, and to the folder's tokenizer.
 * Adds a sentence to `warnings` for each thing that the file will lack. */
bool qd_gguf_check(const char *folder, const qd_weights *model, json_t *warnings, qd_error *err);
/* Adds one if the preset is a float that cannot hold all the source's values. It may be NULL. */
void qd_gguf_warn_of_rounding(const qd_gguf_preset *preset, const qd_checkpoint *source,
                              json_t *warnings);

/* What one of ggml's types takes. */
double qd_gguf_bits_per_weight(const qd_grid_type *type);

typedef struct {
    qd_origin origin; /* has the tokenizer, the card and the generation config */
    /* Gives general.file_type, and a float's is the type of the matrices that have no grid. If
     * NULL, the grid type with the most weights names the file. */
    const qd_gguf_preset *preset;
    const char *name;    /* general.name. If NULL, it comes from the card or the family */
    int64_t split_bytes; /* the most in a file, unless one tensor is more. 0 for the default */
} qd_gguf_options;

/* How often a file has a tensor: some families need a head even where it is the embedding. */
int32_t qd_gguf_copies(const qd_arch *arch, const qd_tensor_spec *spec);
/* The bytes of all that the files hold beside the linears, the embedding and the head, if they come
 * to at most `total`. It is exact for one file whose matrices have multiples of 16 rows, and
 * otherwise a little more. -1 on failure. */
int64_t qd_gguf_overhead(const qd_gguf_options *options, const qd_weights *model, int64_t total,
                         qd_error *err);

/* Writes FOLDER/model.gguf, or FOLDER/model-00001-of-0000N.gguf and the rest. */
bool qd_gguf_save(const char *folder, qd_device *device, const qd_checkpoint *model,
                  const qd_assignment *assignment, const qd_gguf_options *options, qd_error *err);

/* The file to give llama.cpp, among a manifest's "files". Borrowed. */
const char *qd_gguf_first_file(const json_t *files);

/* Reads the files back, under the checkpoint's own tensor names. */
qd_weights *qd_gguf_open(const char *folder, qd_error *err);

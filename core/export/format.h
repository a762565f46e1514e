/* The formats of artifacts, and what each can hold. */
#pragma once

#include "core/quant/recipe.h"

/* In the order of the option `format`, which is also the order of preference. */
typedef enum { QD_COMPRESSED_TENSORS, QD_QUANTD_FORMAT, QD_GGUF, QD_FORMATS } qd_format_kind;

extern const char *const qd_format_names[QD_FORMATS];

/* What a job asks of its weights and activations. */
typedef struct {
    const char *name; /* "w4a16", "fp8", ... */
    int32_t group;
    bool symmetric;
    qd_type type; /* the checkpoint's */
} qd_scheme_choice;

/* Sets the grids of a scheme to those that the format stores without loss. */
void qd_format_set_grids(qd_scheme *scheme, qd_format_kind format, qd_scheme_choice choice);

/* NULL if the format can hold what the recipe makes of this model, or else why it cannot. */
const char *qd_format_objection(qd_format_kind format, const qd_recipe *recipe,
                                const qd_arch *arch);

/* Whether transformers lacks the family, so that a model has to bring its own code. */
bool qd_family_has_own_code(const qd_family *family);
/* transformers fuses the experts of its own families as it loads them, and then leaves out w8a8's
 * scales and nvfp4's global scales. */
bool qd_transformers_misreads(const qd_scheme *scheme, const qd_arch *arch);
/* The runtimes that load such an artifact. `config` is its config.json. */
json_t *qd_format_runtimes(qd_format_kind format, const qd_scheme *scheme, const qd_arch *arch,
                           const json_t *config);
/* The numbers of GPUs, up to 16, that its heads, groups and vocabulary can be divided among. */
json_t *qd_tensor_parallel_sizes(const qd_scheme *scheme, const qd_arch *arch);

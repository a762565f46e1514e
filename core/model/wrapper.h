/* Vision-language models. Each wraps a text model of some family, whose settings are under
 * "text_config". quantd runs that model alone, and carries the towers and projectors over. */
#pragma once

#include "core/model/family.h"

typedef struct qd_wrapper {
    const char *architecture, *type; /* as config.json has them */
    const char *families[2];         /* the first where text_config has no model_type */
    const qd_module_names *modules;  /* the text model's, as the files name them */
    const struct qd_renamed_start {
        const char *from, *to;
    } * renames; /* from transformers' names in memory, which some savers keep; ends with NULL */
    struct qd_renamed_start
        twin; /* optional: another copy of the text model, which must be equal */
} qd_wrapper;

/* NULL for a text model, and for a wrapper that quantd does not know. */
const qd_wrapper *qd_wrapper_of(const json_t *config);
/* The config that the text model would have by itself. */
json_t *qd_text_config(const json_t *config);

/* Sets one of the text model's keys, and the wrapper's too where it has such a key. Steals `value`.
 */
void qd_config_set(json_t *config, const char *key, json_t *value);
/* The same, but an absent flag stays so where that means the same. */
void qd_config_set_flag(json_t *config, const char *key, bool truth);

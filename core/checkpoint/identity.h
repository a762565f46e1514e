/* Which family a user's config.json is of, and that config as an artifact should have it. */
#pragma once

#include "core/model/family.h"

/* A copy that names its family plainly and has no leftovers, for qd_arch_parse. `family` is the
 * user's word for it, or NULL, and then a config that gives reason for doubt is refused.
 * `warnings` is an array, or NULL. */
json_t *qd_config_resolve(const json_t *config, const char *family, json_t *warnings,
                          qd_error *err);

/* The same before any job has had its say: a doubt is a warning, and sets *undecided. */
json_t *qd_config_resolve_tentatively(const json_t *config, json_t *warnings, bool *undecided,
                                      qd_error *err);

/* Whether any job could take a model with this config. */
bool qd_config_check(const json_t *config, qd_error *err);

/* Its quantization_config, borrowed, or NULL unless that says that its weights are quantized. */
json_t *qd_config_quantization(const json_t *config);

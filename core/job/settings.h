/* From resolved, flat options to the structs that the numerical code takes. */
#pragma once

#include "core/quant/prior.h"
#include "core/quant/recipe.h"

/* An option that the table limits to 32 bits. `section` is "" or ends in a dot. */
int32_t qd_setting(const json_t *options, const char *section, const char *key);

/* `type` is the checkpoint's, which scales are stored in. */
qd_recipe qd_recipe_of(const json_t *options, qd_type type);
qd_decoding qd_decoding_of(const json_t *options, const char *section);
qd_probing qd_probing_of(const json_t *options);
/* The options that a recipe's scheme is made from. It can see no other, so they can stand for it in
 * a cache's key. */
json_t *qd_grid_options(const json_t *options);

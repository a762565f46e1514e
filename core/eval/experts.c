#include "core/eval/experts.h"

#include <math.h>
#include <string.h>

#include "core/base/json.h"

static double number_at(const json_t *object, const char *key, size_t index) {
    return json_number_value(json_array_get(json_object_get(object, key), index));
}

/* The Jensen-Shannon divergence, in bits, of the layers' shares of tokens per expert. */
static double divergence_of(const json_t *pool) {
    size_t layers = json_array_size(pool);
    size_t experts = json_array_size(json_object_get(json_array_get(pool, 0), "tokens"));
    double total = 0, divergence = 0; /* every layer routes the same number of tokens */
    for (size_t e = 0; e < experts; e++)
        total += number_at(json_array_get(pool, 0), "tokens", e);
    for (size_t e = 0; e < experts; e++) {
        double mean = 0;
        for (size_t i = 0; i < layers; i++)
            mean += number_at(json_array_get(pool, i), "tokens", e) / (double)layers;
        for (size_t i = 0; i < layers; i++) {
            double own = number_at(json_array_get(pool, i), "tokens", e);
            divergence += own > 0 ? own / total * log2(own / mean) / (double)layers : 0;
        }
    }
    return divergence;
}

/* Adds one of a layer's two expert linears. Errors are means over the layer's own tokens. */
static void add_linear(json_t *entry, const json_t *linear) {
    json_t *tokens = json_object_get(linear, "tokens");
    json_t *fallbacks = json_object_get(entry, "fallbacks");
    double error = 0, total = 0;
    for (size_t e = 0; e < json_array_size(tokens); e++) {
        error += number_at(linear, "tokens", e) * number_at(linear, "error", e);
        total += number_at(linear, "tokens", e);
        json_t *reason = json_array_get(json_object_get(linear, "fallback"), e);
        if (json_is_string(reason))
            json_array_append_new(fallbacks,
                                  json_pack("{s:i, s:O, s:O}", "expert", (int)e, "input",
                                            json_object_get(linear, "input"), "reason", reason));
    }
    json_object_set(entry, "tokens", tokens);
    json_object_set(entry, "alpha", json_object_get(linear, "alpha"));
    json_object_set_new(entry, "error",
                        qd_json_number(qd_json_real(entry, "error") + error / total));
}

static json_t *layer_entry(const json_t *block, json_int_t offset) {
    json_int_t first = qd_json_integer(block, "layer");
    json_t *entry = json_pack(
        "{s:I, s:I, s:O*, s:[]}", "layer", first + offset, "pool", first, "tokens",
        json_array_get(json_object_get(block, "expert_tokens"), (size_t)offset), "fallbacks");
    size_t i;
    json_t *linear;
    json_array_foreach (json_object_get(block, "linears"), i, linear)
        if (qd_json_integer(linear, "layer") == first + offset &&
            strncmp(qd_json_string(linear, "input"), "expert", 6) == 0)
            add_linear(entry, linear);
    return entry;
}

json_t *qd_experts_part(const json_t *layers) {
    json_auto_t *entries = json_array();
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const json_t *block = json_array_get(layers, i);
        json_auto_t *pool = json_array();
        for (json_int_t offset = 0; offset < qd_json_integer(block, "count"); offset++)
            json_array_append_new(pool, layer_entry(block, offset));
        if (!json_object_get(json_array_get(pool, 0), "tokens"))
            continue;
        for (size_t j = 0; j < json_array_size(pool); j++)
            json_object_set_new(json_array_get(pool, j), "routing_divergence",
                                qd_json_number(divergence_of(pool)));
        json_array_extend(entries, pool);
    }
    return json_array_size(entries) ? json_pack("{s:O}", "experts", entries) : json_object();
}

size_t qd_count_fallbacks(const json_t *layers) {
    size_t count = 0, i, j, k;
    json_t *block, *linear, *reason;
    json_array_foreach (layers, i, block)
        json_array_foreach (json_object_get(block, "linears"), j, linear) {
            /* Each layer that shares a pool lists it again. */
            bool repeat = strncmp(qd_json_string(linear, "input"), "expert", 6) == 0 &&
                          qd_json_integer(linear, "layer") != qd_json_integer(block, "layer");
            json_array_foreach (json_object_get(linear, "fallback"), k, reason)
                count += !repeat && json_is_string(reason);
        }
    return count;
}

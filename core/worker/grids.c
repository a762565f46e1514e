#include "core/worker/grids.h"

#include <unistd.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/plan/grid_budget.h"
#include "core/plan/settings.h"
#include "core/worker/cache.h"
#include "core/worker/models.h"
#include "kernels/math/random.h"

static const char grids_name[] = "work/grids.json", prices_name[] = "work/prices.json";

static int32_t offers_of(qd_typed_grid offers[QD_MAX_GRIDS], const qd_quantizing *q) {
    return qd_grids_on_offer(offers, &q->w->options, &q->source->weights.arch, q->source->type);
}

bool qd_is_priced(const qd_quantizing *q) {
    qd_typed_grid offers[QD_MAX_GRIDS];
    return qd_recipe_needs_text(&q->recipe) && offers_of(offers, q);
}

/* All that prices depend on. The size is not among that, so a model's sizes share them. */
static json_t *key_of(const qd_quantizing *q, const qd_pricing *pricing) {
    const qd_price_list *list = &pricing->list;
    const qd_sequences *samples = &pricing->text.samples;
    json_t *grids = json_array();
    for (const qd_typed_grid *g = list->grids; g < list->grids + list->count; g++)
        json_array_append_new(
            grids, json_pack("[s, i, b]", g->type->name, g->grid.group, g->grid.symmetric));
    return json_pack(
        "[o, o, s, s, s, I, i, b, b, f, f]", qd_worker_teacher_key(q->w), grids,
        qd_sequences_digest(samples).hex,
        qd_hash(pricing->text.weights, (size_t)qd_sequences_rows(samples) * sizeof(float)).hex,
        qd_hash(pricing->wanted, (size_t)pricing->teacher->arch.tensor_count).hex,
        (json_int_t)q->recipe.seed, q->recipe.transform, list->rounding.gptq,
        list->rounding.clip_search, list->rounding.damping, list->rounding.shrinkage);
}

static json_t *cached_prices(const qd_quantizing *q, qd_pricing *pricing) {
    qd_worker *w = q->w;
    qd_progress progress = qd_worker_begin(w, QD_PART_PRICE);
    QD_AUTOFREE char *path = qd_worker_cache_path(w, "prices", key_of(q, pricing));
    if (!path)
        return NULL;
    json_auto_t *prices = qd_json_load(path, 0, &(qd_error){0});
    if (prices) {
        json_object_set_new(w->result, "prices_reused", json_true());
        return json_incref(prices);
    }
    prices = qd_prices(pricing, progress, w->err);
    return prices && (!qd_worker_may_share(w) || qd_json_save(path, prices, w->err))
               ? json_incref(prices)
               : NULL;
}

json_t *qd_quantize_prices(const qd_quantizing *q, const qd_sequences *samples,
                           const float *token_weights, int64_t *file_bytes) {
    const qd_arch *arch = &q->source->weights.arch;
    qd_typed_grid offers[QD_MAX_GRIDS];
    QD_AUTOFREE bool *wanted = QD_NEW(bool, arch->tensor_count);
    QD_EACH_TENSOR (spec, arch)
        wanted[spec->index] = qd_budget_chooses(&q->w->options, arch, spec);
    qd_pricing pricing = {.device = q->w->device,
                          .teacher = q->weights,
                          .text = qd_price_text_of(samples, token_weights, arch),
                          .list = {offers, offers_of(offers, q), q->recipe.rounding},
                          .wanted = wanted,
                          .seed = qd_key(q->recipe.seed, QD_SEED_PRICES),
                          .folder = q->shard_folder};
    json_t *prices = cached_prices(q, &pricing);
    qd_price_text_free(&pricing.text);
    *file_bytes = pricing.file_bytes;
    return prices;
}

/* Steals the assignment, which may be NULL after a failure. */
static bool use(qd_quantizing *q, qd_assignment *assignment) {
    if (!assignment)
        return false;
    free((void *)q->recipe.assignment);
    q->recipe = qd_recipe_of(&q->w->options, assignment);
    return true;
}

static bool choose(qd_quantizing *q) {
    qd_worker *w = q->w;
    return use(
        q, qd_priced_assignment(&w->options, q->source, qd_worker_origin(w), q->prices, w->err));
}

static bool save(const qd_quantizing *q, const char *name, const json_t *json) {
    QD_AUTOFREE char *path = qd_worker_path(q->w, name);
    return qd_json_save(path, json, q->w->err);
}

/* The prices first, since the grids' file says that both are there. */
static bool store(const qd_quantizing *q) {
    json_auto_t *grids = qd_assignment_to_json(&q->source->weights.arch, q->recipe.assignment);
    return (!q->prices || save(q, prices_name, q->prices)) && save(q, grids_name, grids);
}

static bool is_stored(const qd_quantizing *q) {
    QD_AUTOFREE char *path = qd_worker_path(q->w, grids_name);
    return qd_path_exists(path);
}

static bool load(qd_quantizing *q) {
    QD_AUTOFREE char *path = qd_worker_path(q->w, grids_name);
    json_auto_t *grids = qd_json_load(path, 0, q->w->err);
    return grids && use(q, qd_assignment_from_json(&q->source->weights.arch, grids, q->w->err));
}

bool qd_quantize_start_grids(qd_quantizing *q) {
    return is_stored(q) ? load(q) : choose(q) && (qd_is_priced(q) || (store(q) && load(q)));
}

bool qd_quantize_settle_grids(qd_quantizing *q) {
    if (!qd_is_priced(q))
        return true;
    while (q->w->team.member && !is_stored(q)) /* a helper ends with its worker */
        usleep(20000);
    if (is_stored(q)) {
        QD_AUTOFREE char *path = qd_worker_path(q->w, prices_name);
        q->prices = qd_json_load(path, 0, q->w->err);
        return q->prices && load(q);
    }
    q->prices = qd_quantize_prices(q, &q->samples, q->token_weights, &(int64_t){0});
    return q->prices && choose(q) && store(q) && load(q);
}

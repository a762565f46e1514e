/* An item is what is quantized or left alone as a whole: a tensor, or a pool of experts where the
 * format's runtimes fuse it. Its slots are its parts, and a unit is a run of slots that must have
 * one grid. A choice's label has a byte for each slot: 1 + the index of its offer, or 0 if the slot
 * keeps what the overrides gave it. */
#include "core/plan/grid_budget.h"

#include "core/base/memory.h"
#include "core/export/artifact.h"
#include "core/export/gguf.h"
#include "core/plan/overrides.h"
#include "core/plan/settings.h"
#include "core/quant/allocate.h"

/* Every grid costs something, so that a tensor is left alone once there is room for it. */
static const double least_price = 1e-12, unknown_price_factor = 1e9;

typedef struct {
    const qd_tensor_spec *spec;
    int32_t part;
    bool starts_unit, fixed;
    qd_scheme scheme; /* if it is fixed */
} slot;

typedef struct {
    slot slots[QD_MAX_PARTS];
    int32_t count;
} item;

typedef struct {
    const qd_job_options *options;
    const qd_artifact_format *format;
    qd_arch arch; /* the written model's */
    qd_type type;
    qd_typed_grid offers[QD_MAX_GRIDS];
    int32_t offer_count;
    int32_t least_bits; /* of the integer grids that may be taken */
    item *items;
    size_t count;
    qd_assignment *assignment;
    const json_t *prices;
    qd_export export; /* sizes that assignment */
} budget;

/* A rotation gives a tied model a head of its own. */
static qd_arch written_arch(const qd_job_options *options, const qd_arch *arch) {
    qd_arch written = *arch;
    written.tied = arch->tied && options->transform != QD_HADAMARD;
    return written;
}

static bool is_target(const qd_job_options *options, const qd_tensor_spec *spec) {
    if (options->targets == QD_EXPERTS_ONLY)
        return spec->kind == QD_LINEAR && spec->expert != QD_NO_EXPERT;
    return spec->kind == QD_LINEAR || qd_artifact_format_of(options)->packed_tables;
}

bool qd_budget_chooses(const qd_job_options *options, const qd_arch *arch,
                       const qd_tensor_spec *spec) {
    qd_arch written = written_arch(options, arch);
    if (!qd_has_budget(options) || !qd_is_stored(&written, spec) || !is_target(options, spec))
        return false;
    for (int32_t part = 0; part < spec->part_count; part++)
        if (!qd_override_of(&(qd_scheme){0}, options, &written, QD_F32, spec, part))
            return true;
    return false;
}

static bool chooses_any(const qd_job_options *options, const qd_arch *arch) {
    QD_EACH_TENSOR (spec, arch)
        if (qd_budget_chooses(options, arch, spec))
            return true;
    return false;
}

int32_t qd_grids_on_offer(qd_typed_grid out[QD_MAX_GRIDS], const qd_job_options *options,
                          const qd_arch *arch, qd_type type) {
    int32_t all = chooses_any(options, arch) ? qd_offers_of(out, options, arch, type) : 0,
            count = 0;
    for (int32_t i = 0; i < all; i++)
        if (qd_offer_is_measured(options, out[i]))
            out[count++] = out[i];
    return count;
}

static int32_t unit_end(const item *it, int32_t first) {
    int32_t end = first + 1;
    while (end < it->count && !it->slots[end].starts_unit)
        end++;
    return end;
}

/* A slot follows one of its unit that is overridden. */
static void spread_overrides(item *it) {
    for (int32_t first = 0; first < it->count; first = unit_end(it, first))
        for (int32_t i = first; i < unit_end(it, first); i++)
            for (int32_t j = first; it->slots[i].fixed && j < unit_end(it, first); j++)
                if (!it->slots[j].fixed) {
                    it->slots[j].fixed = true;
                    it->slots[j].scheme = it->slots[i].scheme;
                }
}

static void add_tensor(budget *b, const qd_tensor_spec *spec) {
    const qd_tensor_spec *last = b->count ? b->items[b->count - 1].slots->spec : NULL;
    bool joins = last && b->format->for_servers && qd_is_routed(spec) && qd_is_routed(last) &&
                 last->layer == spec->layer;
    b->count += !joins;
    item *it = &b->items[b->count - 1];
    for (int32_t part = 0; part < spec->part_count; part++) {
        slot *s = &it->slots[it->count++];
        *s = (slot){.spec = spec,
                    .part = part,
                    .starts_unit = it->count == 1 || (b->format->parts_may_differ &&
                                                      b->format->parts_may_differ(spec, part))};
        s->fixed = qd_override_of(&s->scheme, b->options, &b->arch, b->type, spec, part);
    }
}

/* Free its `items`. */
static budget budget_of(const qd_job_options *options, const qd_arch *arch, qd_type type) {
    budget b = {.options = options,
                .format = qd_artifact_format_of(options),
                .arch = written_arch(options, arch),
                .type = type,
                .items = QD_NEW(item, arch->tensor_count),
                .assignment = qd_assignment_new(arch)};
    b.offer_count = qd_offers_of(b.offers, options, arch, type);
    b.least_bits = b.format->for_servers ? 4 : 0;
    b.assignment->budgeted = chooses_any(options, arch);
    QD_EACH_TENSOR (spec, arch)
        if (qd_is_stored(&b.arch, spec))
            add_tensor(&b, spec);
    for (size_t i = 0; i < b.count; i++)
        spread_overrides(&b.items[i]);
    return b;
}

static bool may_take(const budget *b, const item *it, qd_typed_grid offer) {
    for (const slot *s = it->slots; s < it->slots + it->count; s++)
        if (!is_target(b->options, s->spec) ||
            s->spec->shape.cols % QD_MAX(offer.type->ggml_block, 1) ||
            (!offer.type->ggml_block && !qd_group_fits(b->options, s->spec, offer.grid.group)))
            return false;
    return offer.grid.bits >= b->least_bits;
}

static uint32_t label_of(int32_t offer, int32_t first, int32_t end) {
    uint32_t label = 0;
    for (int32_t i = first; i < end; i++)
        label += (uint32_t)(offer + 1) << 8 * i;
    return label;
}

static void take(const budget *b, const item *it, uint32_t label) {
    for (const slot *s = it->slots; s < it->slots + it->count; s++, label >>= 8) {
        qd_tensor_grids *grids = &b->assignment->tensors[s->spec->index];
        uint32_t offer = label & 0xFF;
        grids->parts[s->part] =
            offer && !s->fixed ? b->offers[offer - 1] : qd_grid_for(s->spec, s->scheme);
        if (s->fixed)
            grids->input = s->scheme.activations;
    }
}

static double price_of(const budget *b, const slot *s) {
    qd_typed_grid grid = b->assignment->tensors[s->spec->index].parts[s->part];
    if (s->fixed || !grid.type)
        return 0;
    double guess = qd_guessed_price(&b->arch, s->spec, s->part, grid);
    if (!b->prices)
        return guess;
    double price = qd_measured_price(b->options, b->prices, s->spec, s->part, grid);
    return isnan(price) ? unknown_price_factor * guess : fmax(price, least_price);
}

/* Of the slots from `first` up to `end`. */
static qd_menu_choice choice_of(const budget *b, const item *it, uint32_t label, int32_t first,
                                int32_t end) {
    qd_menu_choice choice = {.label = label};
    take(b, it, label);
    for (const slot *s = it->slots + first; s < it->slots + end; s++) {
        choice.bytes += b->format->part_bytes(&b->export, s->spec, s->part);
        choice.price += price_of(b, s);
    }
    return choice;
}

static qd_menu menu_of(const budget *b, const item *it) {
    qd_menu menu = {0};
    qd_menu_add(&menu, (qd_menu_choice){0});
    bool any_fixed = false;
    for (int32_t first = 0, end; first < it->count; first = end) {
        end = unit_end(it, first);
        qd_menu unit = {0};
        bool fixed = it->slots[first].fixed;
        if (fixed)
            qd_menu_add(&unit, choice_of(b, it, 0, first, end));
        for (int32_t offer = 0; !fixed && offer < b->offer_count; offer++)
            if (may_take(b, it, b->offers[offer]))
                qd_menu_add(&unit, choice_of(b, it, label_of(offer, first, end), first, end));
        qd_menu_prune(&unit);
        qd_menu_combine(&menu, &unit);
        free(unit.choices);
        any_fixed |= fixed;
    }
    if (!any_fixed || !menu.count)
        qd_menu_add(&menu, choice_of(b, it, 0, 0, it->count));
    qd_menu_prune(&menu);
    return menu;
}

/* Returns the fewest bytes that they can take. */
static int64_t write_menus(qd_menu *menus, const budget *b) {
    for (size_t i = 0; i < b->count; i++) {
        free(menus[i].choices);
        menus[i] = menu_of(b, &b->items[i]);
    }
    return qd_menus_least(menus, b->count);
}

static double bits_of(qd_typed_grid grid, const qd_arch *arch) {
    return qd_stored_bits(grid, arch->width);
}

/* The offer that is nearest the mean width. */
static void set_nominal(const budget *b) {
    double bits = 0, weights = 0;
    for (qd_assigned a = {0}; qd_next_assigned(&a, &b->arch, b->assignment);) {
        bits += (double)a.weights * bits_of((qd_typed_grid){a.type, a.grid}, &b->arch);
        weights += (double)a.weights;
    }
    double nearest = INFINITY;
    for (int32_t i = 0; weights > 0 && i < b->offer_count; i++) {
        double distance = fabs(bits_of(b->offers[i], &b->arch) - bits / weights);
        if (distance < nearest) {
            nearest = distance;
            b->assignment->nominal = b->offers[i];
        }
    }
}

static void take_smallest(const budget *b, const item *it) {
    int32_t smallest = -1;
    for (int32_t i = 0; i < b->offer_count; i++)
        if (may_take(b, it, b->offers[i]) &&
            (smallest < 0 ||
             bits_of(b->offers[i], &b->arch) < bits_of(b->offers[smallest], &b->arch)))
            smallest = i;
    take(b, it, label_of(smallest, 0, it->count));
}

static void assign_tables(qd_assignment *assignment, const qd_job_options *options,
                          const qd_arch *arch) {
    const qd_gguf_preset *preset = qd_gguf_preset_named(options->scheme);
    if (!preset || !qd_gguf_preset_quantizes(preset) || options->targets == QD_EXPERTS_ONLY)
        return;
    const qd_tensor_spec *tables[] = {arch->embedding, arch->head, arch->layer_inputs.table};
    const char *names[] = {qd_gguf_preset_embedding(preset, arch),
                           qd_gguf_preset_head(preset, arch),
                           qd_gguf_preset_layer_inputs(preset, arch)};
    for (size_t i = 0; i < QD_COUNT(tables) && tables[i]; i++) {
        const qd_grid_type *type = qd_grid_type_named(names[i]);
        if (type && qd_is_stored(arch, tables[i]))
            assignment->tensors[tables[i]->index].parts[0] = qd_plain_grid(type);
    }
}

/* Before the overrides. */
static qd_assignment *sketch(const qd_job_options *options, const qd_arch *written, qd_type type) {
    if (!qd_has_budget(options)) {
        qd_assignment *assignment = qd_assign(written, qd_scheme_of(options, type));
        assign_tables(assignment, options, written);
        return assignment;
    }
    budget b = budget_of(options, written, type);
    for (size_t i = 0; i < b.count; i++)
        take_smallest(&b, &b.items[i]);
    free(b.items);
    return b.assignment;
}

bool qd_check_overridden_stacks(const qd_job_options *options, const qd_arch *arch, qd_error *err) {
    qd_arch written = written_arch(options, arch);
    QD_AUTOFREE qd_assignment *assignment = sketch(options, &written, QD_F32);
    return qd_overrides_apply(assignment, options, &written, QD_F32, err);
}

qd_assignment *qd_assignment_of(const qd_job_options *options, const qd_arch *arch, qd_type type) {
    qd_arch written = written_arch(options, arch);
    qd_assignment *assignment = sketch(options, &written, type);
    qd_overrides_apply(assignment, options, &written, type, &(qd_error){0});
    return assignment;
}

/* `least` is without the files' other contents, which grow a little with their size. */
static bool refuse_size(const budget *b, int64_t least, int64_t room, qd_error *err) {
    const qd_job_options *o = b->options;
    int64_t other = b->format->other_bytes(&b->export, least + least / 8, err);
    if (other < 0)
        return false;
    const char *with = o->overrides                    ? " with these overrides"
                       : o->targets == QD_EXPERTS_ONLY ? " with only its experts quantized"
                                                       : "";
    if (o->target_bytes)
        return qd_fail(err, QD_INVALID,
                       "target_bytes is too small. As %s%s, this model takes at least %ld bytes.",
                       b->format->name, with, least + other);
    return qd_fail(err, QD_INVALID,
                   "%s stands for at most %ld bytes, but this model%s takes at least %ld. Choose a "
                   "larger name, or give target_bytes in place of scheme.",
                   o->scheme, room + other, with, least + other);
}

/* A name's bytes are those of the tensors alone, since any file of the model has the rest. The
 * slack is less than the 1% that is promised, as the files' sizes are known only from above. */
static bool spend(budget *b, qd_menu *menus, qd_error *err) {
    int64_t target = b->options->target_bytes;
    int64_t other = target ? b->format->other_bytes(&b->export, target, err) : 0;
    if (other < 0)
        return false;
    int64_t room = target ? target - other
                          : qd_gguf_preset_bytes(qd_gguf_preset_named(b->options->scheme),
                                                 &b->export.source->weights.arch);
    int64_t least = write_menus(menus, b);
    if (least > room && b->least_bits) {
        b->least_bits = 0;
        least = write_menus(menus, b);
    }
    /* A name means nothing where the overrides decide everything. */
    if (least > room && (target || b->assignment->budgeted))
        return refuse_size(b, least, room, err);
    qd_allocate(menus, b->count, QD_MAX(room, least), target ? target / 160 : INT64_MAX);
    for (size_t i = 0; i < b->count; i++)
        take(b, &b->items[i], menus[i].choices[menus[i].taken].label);
    set_nominal(b);
    return qd_overrides_apply(b->assignment, b->options, &b->arch, b->type, err);
}

qd_assignment *qd_priced_assignment(const qd_job_options *options, const qd_checkpoint *source,
                                    qd_origin origin, const json_t *prices, qd_error *err) {
    if (!qd_has_budget(options))
        return qd_assignment_of(options, &source->weights.arch, source->type);
    budget b = budget_of(options, &source->weights.arch, source->type);
    b.prices = prices;
    b.export = (qd_export){.format = b.format,
                           .request = options->json,
                           .origin = origin,
                           .source = source,
                           .arch = &b.arch,
                           .assignment = b.assignment};
    qd_menu *menus = QD_NEW(qd_menu, b.count);
    bool ok = spend(&b, menus, err);
    for (size_t i = 0; i < b.count; i++)
        free(menus[i].choices);
    free(menus);
    free(b.items);
    if (ok)
        return b.assignment;
    free(b.assignment);
    return NULL;
}

qd_assignment *qd_artifact_assignment(const qd_job_options *options, const char *folder,
                                      const qd_arch *arch, qd_type type, qd_error *err) {
    qd_assignment *chosen;
    if (!qd_artifact_grids(&chosen, folder, arch, err))
        return NULL;
    return chosen ? chosen : qd_assignment_of(options, arch, type);
}

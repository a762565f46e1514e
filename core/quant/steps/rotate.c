/* QuaRot (Ashkboos et al., arXiv:2404.00456): a model that computes the same function, with its
 * outliers spread out.
 *
 * An RMS norm with no gain commutes with a rotation. So each norm's gain is folded into the weights
 * after it, the state is turned by a Hadamard matrix with random signs, and each head's values by a
 * plain one. That is a view of the source, whose head is never tied. Quantized activations also
 * need Hadamards at run time: across heads, and before each down projection. */
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/quant/factors.h"
#include "core/quant/step.h"
#include "kernels/math/random.h"

typedef struct {
    qd_weights weights;
    const qd_weights *source;
    qd_arena arena;
    qd_transform state; /* its scale is the signs */
    json_t *places; /* a tensor's name -> [its spec's index, its first row, whether it is a bias] */
    bool *folded;   /* by index: the norms whose gains go into weights */
} rotated;

static float *factor(qd_arena *arena, int32_t n, bool identity, uint64_t seed) {
    QD_AUTOFREE float *matrix = QD_NEW(float, n *n);
    if (!identity && !arena->device->count)
        qd_hadamard(matrix, n, qd_key(qd_key(seed, QD_SEED_TRANSFORMS), (uint64_t)n));
    for (int32_t i = 0; identity && i < n; i++)
        matrix[i * n + i] = 1;
    return qd_arena_copy(arena, matrix, (size_t)n * (size_t)n * 4);
}

static qd_transform hadamard_across(qd_arena *arena, int32_t width, uint64_t seed) {
    qd_transform t = qd_hadamard_factors(width);
    t.left = factor(arena, t.a, false, seed);
    t.right = factor(arena, t.c, false, seed);
    return t;
}

static qd_mat apply(qd_device *device, qd_mat m, qd_transform t) {
    qd_mat out = qd_scratch(device, QD_F32, m.rows, m.cols);
    device->ops->quantize((qd_quantized){.values = out}, m, (qd_quantizer){.transform = t});
    return out;
}

/* Along rows that are the state. `norm`, if given, is folded in first. */
static qd_mat turn_state(const rotated *r, qd_mat m, const qd_tensor_spec *norm) {
    qd_device *device = r->arena.device;
    qd_transform t = r->state;
    if (norm)
        t.scale = apply(device, qd_weights_load(r->source, &device->scratch, norm),
                        (qd_transform){.scale = t.scale})
                      .data;
    return apply(device, m, t);
}

static qd_mat turn_heads(qd_device *device, qd_mat m, int32_t head_dim) {
    qd_transform t = {.a = (int32_t)m.cols / head_dim, .c = head_dim};
    t.left = factor(&device->scratch, t.a, true, 0);
    t.right = factor(&device->scratch, t.c, false, 0);
    return apply(device, m, t);
}

static qd_mat transposed(qd_device *device, qd_mat m) {
    qd_mat out = qd_scratch(device, QD_F32, m.cols, m.rows);
    device->ops->transpose(out, m);
    return out;
}

static qd_mat turn_inputs(const rotated *r, qd_mat m, const qd_tensor_spec *spec) {
    if (spec->norm || spec->kind == QD_EMBEDDING)
        return turn_state(r, m, spec->norm);
    return spec->reads == QD_READS_HEADS ? turn_heads(r->arena.device, m, spec->head_dim) : m;
}

/* The values' part of a module that has `count` rows of the stack from `first` on, or NULL. */
static const qd_part *values_within(const qd_tensor_spec *spec, int64_t first, int64_t count) {
    for (const qd_part *part = spec->parts; part < spec->parts + spec->part_count; part++)
        if (part->role == QD_VALUE && part->first >= first && part->first < first + count)
            return part;
    return NULL;
}

/* A row of `m` has all of a module's outputs. */
static qd_mat turn_outputs(const rotated *r, qd_mat m, const qd_tensor_spec *spec, int64_t first) {
    qd_device *device = r->arena.device;
    const qd_part *values = values_within(spec, first, m.cols);
    if (values) {
        qd_mat own = qd_mat_cols(m, values->first - first, values->rows);
        device->ops->copy(own, turn_heads(device, own, spec->head_dim));
    }
    return spec->ends_sublayer ? turn_state(r, m, NULL) : m;
}

static void read_rows(const qd_weights *self, qd_device *device, qd_mat into, const char *name,
                      qd_rows rows) {
    const rotated *r = (const rotated *)self;
    const qd_arch *arch = &r->source->arch;
    const json_t *place = json_object_get(r->places, name);
    const qd_tensor_spec *spec = &arch->tensors[json_integer_value(json_array_get(place, 0))];
    int64_t first = json_integer_value(json_array_get(place, 1));
    qd_mark mark = qd_scratch_mark(device);
    qd_mat m = qd_scratch(device, QD_F32, into.rows, into.cols);
    r->source->read(r->source, device, m,
                    spec == arch->head ? qd_spec_name(qd_arch_head(arch)).text : name, rows);
    if (r->folded[spec->index]) {
        device->ops->zero(m);
        qd_add_constant(device, m, 1 - spec->offset);
    } else if (json_is_true(json_array_get(place, 2))) {
        m = turn_outputs(r, m, spec, first);
    } else {
        m = turn_inputs(r, m, spec);
        if (spec->ends_sublayer || values_within(spec, first, m.rows))
            m = transposed(device, turn_outputs(r, transposed(device, m), spec, first));
    }
    device->ops->copy(into, m);
    qd_scratch_rewind(device, mark);
}

static bool has(const qd_weights *self, const char *name) {
    const qd_weights *source = ((const rotated *)self)->source;
    return source->has(source, name);
}

static void read_ahead(const qd_weights *self, int32_t first_layer, int32_t count) {
    qd_weights_read_ahead(((const rotated *)self)->source, first_layer, count);
}

static void close_rotated(qd_weights *self) {
    rotated *r = (rotated *)self;
    qd_arena_free(&r->arena);
    json_decref(r->places);
    free(r->folded);
    free(r);
}

static void index_tensors(rotated *r) {
    QD_EACH_TENSOR (spec, &r->source->arch) {
        if (spec->norm)
            r->folded[spec->norm->index] = true;
        for (qd_module module = {0}; qd_next_module(&module, spec);)
            for (int bias = 0; bias <= spec->bias.allowed; bias++)
                json_object_set_new(
                    r->places, qd_tensor_name(module.name.text, bias ? "bias" : spec->suffix).text,
                    json_pack("[iIb]", spec->index, (json_int_t)module.first, bias));
    }
}

static qd_weights *view(const qd_weights *source, qd_device *device, const qd_recipe *recipe) {
    const qd_arch *arch = &source->arch;
    rotated *r = QD_NEW(rotated, 1);
    *r = (rotated){.weights = {.arch = *arch,
                               .has = has,
                               .read = read_rows,
                               .close = close_rotated,
                               .read_ahead = read_ahead},
                   .source = source,
                   .arena = {device},
                   .places = json_object(),
                   .folded = QD_NEW(bool, arch->tensor_count)};
    r->weights.arch.tied = false;
    r->state = hadamard_across(&r->arena, arch->width, recipe->seed);
    QD_AUTOFREE float *signs = QD_NEW(float, arch->width);
    for (int32_t j = 0; j < arch->width; j++)
        signs[j] = qd_key(qd_key(recipe->seed, QD_SEED_ORDER), (uint64_t)j) >> 63 ? -1 : 1;
    r->state.scale = qd_arena_copy(&r->arena, signs, (size_t)arch->width * 4);
    index_tensors(r);
    return &r->weights;
}

static bool run(const qd_block_work *work) {
    qd_targets targets = work->targets;
    qd_arena *arena = &targets.block->arena;
    uint64_t seed = work->recipe->seed;
    for (qd_target *target = targets.items; target < targets.items + targets.count; target++) {
        const qd_tensor_spec *spec = target->linear->spec;
        if (!target->grids->input.bits || spec->reads == QD_READS_STATE)
            continue;
        qd_transform t;
        if (spec->reads == QD_READS_HEADS) {
            t = qd_factors_of(spec);
            t.left = factor(arena, t.a, false, seed);
            t.right = factor(arena, t.c, true, seed);
        } else {
            t = hadamard_across(arena, (int32_t)spec->shape.cols, seed);
        }
        /* It is orthogonal, so weights take the same one. */
        target->linear->input.transform = target->quantizer.transform = t;
    }
    return true;
}

static bool check(const qd_recipe *recipe, const qd_arch *arch, qd_error *err) {
    (void)recipe;
    if (qd_arch_shares_pools(arch))
        return qd_fail(err, QD_INVALID,
                       "A Hadamard rotation folds each norm into the weights after it, but this "
                       "model's shared experts follow several norms. Choose clha, or the transform "
                       "learned.");
    QD_EACH_SUBLAYER (sublayer, arch)
        if (sublayer->post_norm)
            return qd_fail(err, QD_INVALID,
                           "quarot's Hadamard rotation cannot pass the gain of %s, which has no "
                           "weights after it. Choose gptq, or the transform learned.",
                           qd_first_module(sublayer->post_norm).text);
    QD_EACH_SUBLAYER (sublayer, arch)
        if (!sublayer->type->rotates)
            return qd_fail(
                err, QD_INVALID,
                "quarot's Hadamard rotation cannot pass this model's %s. Choose gptq, or "
                "the transform learned.",
                sublayer->type->name);
    return qd_check_factors(arch, err);
}

static unsigned traits(const qd_recipe *recipe) {
    if (recipe->transform != QD_HADAMARD)
        return 0;
    return QD_RUNS | (recipe->assignment->activations.bits ? QD_LEAVES_TRANSFORMS : 0);
}

const qd_step qd_rotate_step = {.traits = traits, .check = check, .view = view, .run = run};

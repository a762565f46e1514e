#include "core/quant/rotate.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/quant/factors.h"
#include "kernels/math/random.h"

/* What happens along one side of a tensor. A vector has only columns. */
typedef enum { KEPT, STATE, VALUES } side;

typedef struct {
    qd_weights weights;
    const qd_weights *source;
    qd_arena arena;
    qd_transform state; /* its scale is the signs */
    /* name -> {"rows": side, "cols": side, "gain": a norm to fold in, "from": another name}, or
     * {"ones": true} for a norm that is folded away. */
    json_t *roles;
} rotated;

static float *factor(qd_arena *arena, int32_t n, bool identity, uint64_t seed) {
    QD_AUTOFREE float *matrix = QD_NEW(float, n *n);
    if (!identity)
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

static qd_mat turn(rotated *r, qd_mat m, side how, const char *gain) {
    qd_device *device = r->arena.device;
    qd_transform t = r->state;
    if (how == KEPT)
        return m;
    if (how == VALUES) {
        t = (qd_transform){.c = r->weights.arch.head_dim,
                           .a = (int32_t)m.cols / r->weights.arch.head_dim};
        t.left = factor(&device->scratch, t.a, true, 0);
        t.right = factor(&device->scratch, t.c, false, 0);
    }
    if (gain) {
        qd_mat gains = qd_vector(
            qd_weights_vector(r->source, &device->scratch, gain, "weight", m.cols), m.cols);
        qd_mat signed_gains = qd_scratch(device, QD_F32, 1, m.cols);
        device->ops->quantize((qd_quantized){signed_gains}, gains, (qd_quantizer){{t.scale}});
        t.scale = signed_gains.data;
    }
    qd_mat out = qd_scratch(device, QD_F32, m.rows, m.cols);
    device->ops->quantize((qd_quantized){out}, m, (qd_quantizer){t});
    return out;
}

static qd_mat transposed(qd_device *device, qd_mat m) {
    qd_mat out = qd_scratch(device, QD_F32, m.cols, m.rows);
    device->ops->transpose(out, m);
    return out;
}

static void read_rows(const qd_weights *self, qd_device *device, qd_mat into, const char *name,
                      qd_rows rows) {
    rotated *r = (rotated *)self;
    json_t *role = json_object_get(r->roles, name);
    if (qd_json_flag(role, "ones")) {
        QD_AUTOFREE float *ones = QD_NEW(float, into.cols);
        for (int64_t j = 0; j < into.cols; j++)
            ones[j] = 1;
        device->ops->upload(into, ones, QD_F32);
        return;
    }
    const char *from = qd_json_string(role, "from");
    qd_mark mark = qd_scratch_mark(device);
    qd_mat m = qd_scratch(device, QD_F32, into.rows, into.cols);
    r->source->read(r->source, device, m, from ? from : name, rows);
    m = turn(r, m, (side)qd_json_integer(role, "cols"), qd_json_string(role, "gain"));
    side down = (side)qd_json_integer(role, "rows");
    if (down != KEPT)
        m = transposed(device, turn(r, transposed(device, m), down, NULL));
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
    json_decref(r->roles);
    free(r);
}

/* `gain` names the norm that the module reads, if it reads one. Returns the weight's role. */
static json_t *assign(rotated *r, const char *module, side rows, side cols, const char *gain) {
    json_t *role = json_pack("{s:i, s:i, s:s*}", "rows", rows, "cols", cols, "gain", gain);
    json_object_set_new(r->roles, qd_tensor_name(module, "weight").text, role);
    json_object_set_new(r->roles, qd_tensor_name(module, "bias").text,
                        json_pack("{s:i}", "cols", rows));
    if (gain)
        json_object_set_new(r->roles, qd_tensor_name(gain, "weight").text,
                            json_pack("{s:b}", "ones", true));
    return role;
}

static void assign_linear(rotated *r, qd_shape shape) {
    const qd_arch *arch = &r->source->arch;
    const qd_module_names *names = arch->family->modules;
    qd_name norm = qd_layer_module(arch, shape.layer,
                                   shape.site == QD_QKV ? names->attention_norm : names->mlp_norm);
    qd_slice slice;
    for (int i = 0; qd_arch_slice(&slice, arch, shape, i); i++)
        if (qd_site_writes_state(shape.site))
            assign(r, slice.module.text, STATE, shape.site == QD_OUT ? VALUES : KEPT, NULL);
        else
            assign(r, slice.module.text, shape.site == QD_QKV && i == 2 ? VALUES : KEPT, STATE,
                   norm.text);
    if (shape.site == QD_EXPERT_GATE_UP)
        assign(r, qd_layer_module(arch, shape.layer, arch->family->experts->router).text, KEPT,
               STATE,
               qd_layer_module(arch, shape.layer - arch->experts.pre_gate, names->mlp_norm).text);
}

qd_weights *qd_rotated_weights(const qd_weights *source, qd_device *device, uint64_t seed) {
    const qd_arch *arch = &source->arch;
    const qd_module_names *names = arch->family->modules;
    rotated *r = QD_NEW(rotated, 1);
    *r = (rotated){{*arch, has, read_rows, NULL, close_rotated, read_ahead},
                   source,
                   {device},
                   .roles = json_object()};
    r->weights.arch.tied = false;
    r->state = hadamard_across(&r->arena, arch->width, seed);
    QD_AUTOFREE float *signs = QD_NEW(float, arch->width);
    for (int32_t j = 0; j < arch->width; j++)
        signs[j] = qd_key(qd_key(seed, QD_SEED_ORDER), (uint64_t)j) >> 63 ? -1 : 1;
    r->state.scale = qd_arena_copy(&r->arena, signs, (size_t)arch->width * 4);
    assign(r, names->embedding, KEPT, STATE, NULL);
    json_t *head = assign(r, names->head, KEPT, STATE, names->final_norm);
    if (arch->tied)
        json_object_set_new(head, "from",
                            json_string(qd_tensor_name(names->embedding, "weight").text));
    for (qd_shape shape = {0}; qd_arch_next_shape(arch, &shape);)
        assign_linear(r, shape);
    return &r->weights;
}

void qd_targets_rotate_inputs(qd_targets targets, uint64_t seed) {
    qd_arena *arena = &targets.block->arena;
    for (qd_target *target = targets.items; target < targets.items + targets.count; target++) {
        qd_shape shape = target->linear->shape;
        qd_transform t = {0};
        if (shape.site == QD_OUT) {
            t = qd_factors_of(targets.block->arch, shape);
            t.left = factor(arena, t.a, false, seed);
            t.right = factor(arena, t.c, true, seed);
        } else if (qd_site_writes_state(shape.site)) {
            t = hadamard_across(arena, (int32_t)shape.cols, seed);
        }
        /* It is orthogonal, so weights take the same one. */
        target->linear->input.transform = target->quantizer.transform = t;
    }
}

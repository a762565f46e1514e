/* Which grid each tensor gets. A job's options make a scheme, which is a few rules. The job
 * resolves them once, into an assignment, and stores that. Nothing after that reads the rules. */
#pragma once

#include "core/model/arch.h"
#include "core/model/grid_type.h"

typedef struct {
    qd_typed_grid weights; /* without a type if there is no one grid */
    qd_grid activations;   /* symmetric, one scale per token; no bits if they are not quantized */
    bool experts_only;
    int32_t shared_expert_bits; /* 0: as the rest */
} qd_scheme;

/* What a job asks for. A type that has a group or a symmetry of its own keeps it. */
typedef struct {
    const char *name; /* "w4a16", "fp8", ... */
    int32_t group;
    bool symmetric;
    qd_type source_type;
} qd_scheme_request;

/* quantd's own, and NULL after the last. */
extern const char *const qd_scheme_names[];

/* The name is one of those, or a grid type's. */
qd_scheme qd_scheme_named(qd_scheme_request request);
/* One of ggml's types gives way to its fallback where its block does not divide the width, and to
 * no grid if none does. */
qd_typed_grid qd_grid_for(const qd_tensor_spec *spec, qd_scheme scheme);

static inline bool qd_can_have_grid(const qd_tensor_spec *spec) {
    return spec->kind == QD_LINEAR || spec->kind == QD_EMBEDDING || spec->kind == QD_HEAD;
}

/* The same, but for a head that is the embedding. */
static inline bool qd_is_stored(const qd_arch *arch, const qd_tensor_spec *spec) {
    return qd_can_have_grid(spec) && !(arch->tied && spec == arch->head);
}

/* A part's module, with a star for a routed expert's number. */
qd_name qd_part_glob(const qd_tensor_spec *spec, int32_t part);
/* Those of a whole stack, as a list for a message. The caller frees it. */
char *qd_stack_names(const qd_tensor_spec *spec);

typedef struct {
    qd_typed_grid parts[QD_MAX_PARTS]; /* all or none */
    qd_grid input;
} qd_tensor_grids;

/* One allocation, which the caller frees. */
typedef struct {
    /* What the job asked for, or the grid nearest a budget's mean width. Some tensors may have
     * others, and it has no type where nothing was asked for. */
    qd_typed_grid nominal;
    qd_grid activations;       /* the coarsest of any tensor */
    bool budgeted;             /* a budget chose some grids, so the options do not tell them */
    qd_tensor_grids tensors[]; /* by their index */
} qd_assignment;

/* One that leaves every tensor as it is. */
qd_assignment *qd_assignment_new(const qd_arch *arch);
qd_assignment *qd_assign(const qd_arch *arch, qd_scheme scheme);

/* NULL for a tensor that is left as it is. */
static inline const qd_tensor_grids *qd_grids_of(const qd_assignment *assignment,
                                                 const qd_tensor_spec *spec) {
    const qd_tensor_grids *grids = &assignment->tensors[spec->index];
    return grids->parts[0].type ? grids : NULL;
}

bool qd_has_one_grid(const qd_tensor_grids *grids, const qd_tensor_spec *spec);

/* One part that has a grid. */
typedef struct {
    const qd_tensor_spec *spec;
    int32_t part;
    const qd_grid_type *type;
    qd_grid grid, input;
    int64_t weights; /* how many it has, in all its experts */
} qd_assigned;

/* For `for (qd_assigned a = {0}; qd_next_assigned(&a, arch, assignment);)`. */
bool qd_next_assigned(qd_assigned *a, const qd_arch *arch, const qd_assignment *assignment);

/* The first tensor with a grid whose width `group` does not divide, or NULL. */
const qd_tensor_spec *qd_group_misfit(const qd_arch *arch, const qd_assignment *assignment,
                                      int32_t group);
bool qd_quantizes_any(const qd_arch *arch, const qd_assignment *assignment);
/* Refuses one whose groups do not fit, or that has several grids in one module or pool. */
bool qd_assignment_check(const qd_arch *arch, const qd_assignment *assignment, qd_error *err);

/* {"nominal", "activations", "budgeted", "tensors": {first module: {"parts": [...], "input"}}} */
json_t *qd_assignment_to_json(const qd_arch *arch, const qd_assignment *assignment);
qd_assignment *qd_assignment_from_json(const qd_arch *arch, const json_t *json, qd_error *err);

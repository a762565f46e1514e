/* The statistics that GPTQ rounds by, gathered from the calibration samples. */
#pragma once

#include "core/quant/recipe.h"
#include "core/quant/stream.h"

/* One layer's use of some experts of one linear, stacked by expert. They are never keyed by the
 * weight alone, which would silently mix the layers that share it. With xq the input that the
 * quantized model sees, x the teacher's and w a token's weight: */
typedef struct {
    qd_mat hessian; /* sum w xq^T xq, in the upper triangle */
    /* sum w W (x - xq)^T xq; absent without the correction. Where W is tall, it is left out until
     * the sums are pooled. */
    qd_mat cross;
    float *absmax; /* of each column of the raw input */
    int64_t tokens[QD_MAX_EXPERTS];
    double mass[QD_MAX_EXPERTS], square_mass[QD_MAX_EXPERTS]; /* sum w, and sum w^2 */
} qd_hessians;

/* What is gathered or solved together: a dense linear, or a run of a pool's experts. */
typedef struct {
    const qd_target *target;
    int32_t first, count;
    int32_t uses; /* layers */
} qd_problem;

/* Of one expert, in all its uses. */
int64_t qd_hessians_bytes(const qd_tensor_spec *linear, bool corrected);
/* One for each use, zeroed. The caller frees the array. */
qd_hessians *qd_hessians_new(qd_arena *arena, qd_problem problem, bool corrected);
/* Views of those of a run of `whole`'s experts. The caller frees the array. */
qd_hessians *qd_hessians_run(const qd_hessians *hessians, qd_problem whole, qd_problem run);
void qd_hessians_merge(qd_device *device, qd_hessians *into, const qd_hessians *from,
                       qd_problem problem);

typedef struct {
    const qd_stream *stream;
    const qd_block *block, *teacher; /* the second is untouched, or NULL without the correction */
    bool by_share;                   /* see qd_rounding */
    bool narrows; /* `absmax` may leave out the inputs of experts that are not in the problem */
    /* There is one problem, and the states stand just before its sublayer. If its linear adds to
     * the state, it can then also make up for how far that has drifted from the teacher's. */
    bool drifts;
    bool moves_input;   /* on through the block */
    bool moves_teacher; /* on through the next sublayer, which must not route */
} qd_gathering;

/* Adds the stream's samples to hessians[i] for each problem, in one pass that goes no further than
 * it must. */
void qd_hessians_gather(qd_hessians *const *hessians, const qd_problem *problems, int32_t count,
                        qd_gathering gathering);

/* A use's share of one expert's Hessian. */
double qd_hessians_alpha(const qd_hessians *hessians, qd_problem problem, int32_t use,
                         int32_t expert, qd_aggregation aggregation);
/* sum alpha * the use's mean, as one set of hessians in scratch. */
qd_hessians *qd_hessians_pool(qd_device *device, const qd_hessians *hessians, qd_problem problem,
                              qd_aggregation aggregation);

/* One expert's part of a matrix that is stacked for a problem. */
static inline qd_mat qd_problem_part(qd_problem problem, qd_mat m, int32_t expert) {
    return qd_mat_rows(m, m.rows / problem.count * expert, m.rows / problem.count);
}

/* The problem's rows of a matrix that has all of the linear's. */
static inline qd_mat qd_problem_rows(qd_problem problem, qd_mat m) {
    return qd_expert_rows(m, problem.target->linear->shape, problem.first, problem.count);
}

/* The diagonals of a problem's stacked matrices, on the host. The caller frees them. Takes scratch.
 */
float *qd_read_diagonals(qd_device *device, qd_problem problem, qd_mat stacked);
float qd_median(const float *values, int64_t count);

/* For each of `count` sets of hessians, and within it each expert: tr(D H D^T), the weighted
 * squared change of the output under a change D (work) to the weights. */
void qd_hessians_errors(double *errors, qd_device *device, qd_problem problem, qd_mat change,
                        const qd_hessians *hessians, int32_t count);
/* Adds 2 tr(cross D^T), which makes that the error against the teacher, but for a constant. Takes
 * scratch. */
void qd_hessians_add_cross(double *errors, qd_device *device, qd_problem problem, qd_mat change,
                           const qd_hessians *hessians);

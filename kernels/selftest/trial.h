/* A check is a function that makes seeded inputs, calls operations and keeps their outputs. A trial
 * is one run of it on one back end; the self-test compares what trials kept.
 *
 * To add a check, write such a function and give it rows in its file's table. */
#pragma once

#include "kernels/backend.h"

/* A value passes within error * (|expected| + the root mean square of all expected values).
 * A share `flips` of the values may miss that, having been rounded the other way. NaN never passes,
 * and an infinity only where it is expected. */
typedef struct {
    double error, flips;
} qd_tolerance;

#define QD_EXACTLY ((qd_tolerance){0, 0})
#define QD_AS_F32 ((qd_tolerance){1e-4, 0})
#define QD_AS_BF16 ((qd_tolerance){0x1p-8, 0})        /* rounded once */
#define QD_AS_BF16_CHAIN ((qd_tolerance){0.03, 0})    /* rounded between several products */
#define QD_AS_BF16_GRADIENT ((qd_tolerance){0.05, 0}) /* of such a chain */

/* Where a trial's matrices lie: without gaps, as aligned views, or as views aligned to nothing. */
typedef enum { QD_DENSE, QD_ALIGNED, QD_ODD, QD_LAYOUTS } qd_layout;

typedef struct {
    const char *name;
    double *values;
    int64_t count;
    qd_tolerance tolerance;
} qd_kept;

/* A matrix, and the one-row allocation that surrounds it with guards. */
typedef struct {
    qd_mat whole, view;
} qd_guarded;

enum { QD_TRIAL_CAPACITY = 512 };

typedef struct {
    const qd_ops *ops;
    bool is_reference; /* what it keeps is what is expected */
    qd_layout layout;
    uint64_t draws;
    qd_guarded matrices[QD_TRIAL_CAPACITY];
    qd_kept kept[QD_TRIAL_CAPACITY];
    void *drafts[QD_TRIAL_CAPACITY];
    int matrix_count, kept_count, draft_count;
} qd_trial;

typedef struct {
    const char *name;                          /* NULL ends a table */
    enum { QD_QUICK, QD_FULL, QD_LARGE } form; /* a large one runs in the dense layout alone */
    void (*run)(qd_trial *trial, const void *settings);
    const void *settings;
} qd_check;

/* The settings of most checks. */
typedef struct {
    int64_t rows, cols;
} qd_trial_sizes;

extern const qd_check qd_memory_checks[], qd_network_checks[], qd_quantize_checks[],
    qd_gptq_checks[], qd_training_checks[], qd_sampling_checks[], qd_scan_checks[],
    qd_large_checks[];

/* The trial owns all that these return. */

/* Zeroed host memory. */
void *qd_trial_draft(qd_trial *trial, int64_t count, size_t size);
/* Host values from a normal distribution. bf16 holds them, so every back end sees the same. */
float *qd_trial_draw(qd_trial *trial, int64_t count, float spread);
int32_t qd_trial_pick(qd_trial *trial, int32_t low, int32_t high); /* both included */

/* Every bit is set, so that a float left unwritten is NaN. */
qd_mat qd_trial_output(qd_trial *trial, qd_type type, int64_t rows, int64_t cols);
qd_mat qd_trial_given(qd_trial *trial, qd_type type, int64_t rows, int64_t cols,
                      const float *values);
qd_mat qd_trial_normal(qd_trial *trial, qd_type type, int64_t rows, int64_t cols, float spread);
qd_mat qd_trial_uniform(qd_trial *trial, qd_type type, int64_t rows, int64_t cols, float low,
                        float high);
qd_mat qd_trial_integers(qd_trial *trial, qd_type type, int64_t rows, int64_t cols, int32_t low,
                         int32_t high);
/* An aligned device copy of host structs. */
void *qd_trial_structs(qd_trial *trial, const void *host, int64_t count, size_t size);

void qd_trial_keep(qd_trial *trial, const char *name, qd_mat m, qd_tolerance tolerance);
/* Only the upper triangles of stacked fp32 matrices. */
void qd_trial_keep_upper(qd_trial *trial, const char *name, qd_mat m, qd_tolerance tolerance);
void qd_trial_keep_host(qd_trial *trial, const char *name, const void *host, qd_type type,
                        int64_t count, qd_tolerance tolerance);

/* Whether nothing was written outside the matrices. */
bool qd_trial_guards_hold(qd_trial *trial);
void qd_trial_release(qd_trial *trial);

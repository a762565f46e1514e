/* How fast a device does each kind of work, found by timing the real code on small made-up layers.
 * So a faster kernel changes the estimates by itself. */
#pragma once

#include "core/device/device.h"

/* Each names its unit. A "product" is one multiply-add of a linear's forward pass. */
typedef enum {
    QD_LOAD,            /* a weight read onto the device */
    QD_ROTATE,          /* the same, through a Hadamard rotation */
    QD_FORWARD,         /* a product, with its share of the norms and activations */
    QD_ROUNDED,         /* the same, with inputs transformed and rounded */
    QD_PACKED_INTEGERS, /* the same, on packed weights and in integers */
    QD_THIN,            /* a weight in a pass of a few tokens */
    QD_THIN_PACKED,     /* the same, where it is unpacked first */
    QD_ATTEND,          /* a query, a key and a dimension */
    QD_ATTEND_BACKWARD, /* the same */
    QD_THIN_STEP,       /* a weight in a training step of a few tokens */
    QD_STEP,            /* a product in a training step, beyond that */
    QD_NEAREST,         /* a weight rounded */
    QD_SEARCH,          /* the same, with a search for its clip */
    QD_GATHER,          /* a token and an entry of a Hessian's triangle */
    QD_SOLVE,           /* a unit of qd_solver_work */
    QD_PREDICT,         /* a product of the head, with its share of choosing a token */
    QD_COMPARE,         /* the same, for two models and their distance */
    QD_TASKS,
} qd_task;

typedef struct {
    /* Seconds per unit, on layers of two widths. */
    struct {
        double width, seconds;
    } narrow[QD_TASKS], wide[QD_TASKS];
    double open_seconds, file_seconds; /* to open the device; to write a small file durably */
    double write_seconds, hash_seconds, parse_seconds; /* per byte; the last is for JSON */
    double touch_seconds;            /* per byte of host memory, on its first use */
    int64_t idle_bytes;              /* of host memory, for code and workspace */
    int64_t device_bytes, work_size; /* as qd_device gives them */
    bool on_host;                    /* the device's memory is the host's */
} qd_rates;

/* Reads them from `folder`, or else opens the device, measures for a second or two and saves them.
 * They hold for this program, on these processors, until the machine restarts. `exact` is
 * qd_device's. The device "remote" is a cluster's GPU, whose rates are assumed. */
bool qd_rates_obtain(qd_rates *rates, const char *folder, const char *device, bool exact,
                     qd_error *err);

/* Seconds per unit on a layer of this width. */
double qd_rate(const qd_rates *rates, qd_task task, double width);

/* The width of the timed layer that would have as many weights per activation as this linear. */
static inline double qd_width_like(double rows, double cols) {
    return 1.4 * rows * cols / (rows + cols);
}

/* The multiply-adds of plain GPTQ on one matrix: its factor, its rounding and its report. */
static inline double qd_solver_work(double rows, double cols) {
    return cols * cols * (cols / 3 + 1.5 * rows);
}

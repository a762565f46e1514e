/* The table behind options.h. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* In the order of `type`. */
enum {
    QD_QUANTIZE = 1,
    QD_PROBE = 2,
    QD_EVALUATE = 4,
    QD_GENERATE = 8,
    QD_IMPORT = 16,
    QD_PUBLISH = 32
};

typedef enum {
    QD_NAME,
    QD_CHOICE,
    QD_INTEGER,
    QD_NUMBER,
    QD_FLAG,
    QD_TEXTS,
    QD_OBJECTS,
    QD_LABELS,
    QD_SECTION
} qd_option_kind;

typedef struct {
    const char *path;
    int types;
    qd_option_kind kind;
    const char *fallback; /* as JSON; NULL where there is none, or planning works it out */
    const char *help;
    double low, high;    /* of a number, or of a list's length */
    const char *choices; /* separated by spaces */
    bool outward;        /* it changes nothing in an artifact, whose manifest so leaves it out */
} qd_option;

extern const qd_option qd_options[];
extern const size_t qd_option_count;

/* Job options, declared once. The table gives validation, defaults, the JSON Schema and the place
 * of each value in qd_job_options. */
#pragma once

#include "core/plan/job_options.h"

/* Each with the type of its field. */
typedef enum {
    QD_NAME,    /* const char * */
    QD_KEYWORD, /* the same, and one of the names that `keyword` gives */
    QD_CHOICE,  /* an enum */
    QD_INTEGER, /* int32_t or int64_t */
    QD_NUMBER,  /* double */
    QD_FLAG,    /* bool */
    QD_TEXTS,   /* these three are const json_t * */
    QD_OBJECTS,
    QD_LABELS,
    QD_SECTION, /* bool: whether it is given and not false */
} qd_option_kind;

typedef struct {
    const char *name;
    int value;
} qd_option_choice;

typedef struct {
    const char *path;
    size_t offset, size; /* of its field */
    int types;           /* qd_job_type */
    qd_option_kind kind;
    const char *fallback; /* as JSON; NULL where there is none, or planning works it out */
    double low, high;     /* of a number, or of a list's length */
    const qd_option_choice *choices;           /* up to one without a name */
    int absent;                                /* what a choice is where it is absent */
    const char *(*keyword)(size_t index);      /* NULL after the last */
    const char *(*spelling)(const char *name); /* optional: the keyword that a name stands for */
    bool may_be_false;  /* a section that takes true or false in place of an object */
    bool metadata_only; /* it changes nothing in an artifact, whose manifest so leaves it out */
    const char *help;
} qd_option;

/* A section comes before its members. */
extern const qd_option qd_option_table[];
extern const size_t qd_option_count;

#define QD_EACH_OPTION(option)                                                                     \
    for (const qd_option *(option) = qd_option_table;                                              \
         (option) < qd_option_table + qd_option_count; (option)++)

/* These two assert that there is such a row. `field` points into `options`. */
const qd_option *qd_option_named(const char *path);
const qd_option *qd_option_of(const qd_job_options *options, const void *field);

/* Its key within `section` ("" for the top), or NULL if it lies elsewhere. */
const char *qd_option_key_in(const qd_option *option, const char *section);
/* Its fixed default, or NULL. */
json_t *qd_option_fallback(const qd_option *option);

/* All that a keyword or a choice may be, and whether `name` is among them. */
json_t *qd_option_names(const qd_option *option);
bool qd_option_takes(const qd_option *option, const char *name);
/* A choice by its name, and back. Both assert that the option has it. */
int qd_option_value(const qd_option *option, const char *name);
const char *qd_option_name(const qd_option *option, int value);

/* What a template can call: filters, tests, methods and functions. Each is a table. */
#pragma once

#include "core/text/template/value.h"

enum { QD_MAX_PARAMETERS = 4 };

/* Start it zeroed. */
typedef struct {
    qd_items positional;
    qd_items named; /* a dict */
} qd_arguments;

typedef struct {
    qd_sandbox *box;
    qd_value self;                  /* what is filtered, tested or asked */
    qd_value at[QD_MAX_PARAMETERS]; /* by parameter; QD_VALUE_ABSENT where none was given */
    const qd_arguments *arguments;  /* as they were given */
    int variant;                    /* the table's, for entries that share a function */
} qd_call;

typedef struct {
    const char *names; /* single spaces part these, and the parameters */
    qd_value (*run)(const qd_call *call);
    const char *parameters; /* "-" is one that has no name; NULL: any, which `run` reads itself */
    int required;
    int variant;
} qd_builtin;

/* Each ends with an entry without names. */
extern const qd_builtin qd_filters[], qd_predicates[], qd_functions[];
extern const qd_builtin qd_string_methods[], qd_dict_methods[];

/* NULL if the table lacks it. */
const qd_builtin *qd_builtin_find(qd_sandbox *box, const qd_builtin *table, qd_view name);
/* Refuses a name that the table lacks, calling it a `noun`. */
qd_value qd_builtin_call(qd_sandbox *box, const qd_builtin *table, const char *noun, qd_view name,
                         qd_value self, const qd_arguments *arguments);

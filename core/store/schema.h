/* The database's tables, as the steps that lead to them. For this folder only. */
#pragma once

enum { QD_SCHEMA_WITH_GARBAGE = 3, QD_SCHEMA = 3 };

/* Entry N takes the schema from version N to N + 1. Append; never edit one that has shipped. */
extern const char *const qd_migrations[QD_SCHEMA];

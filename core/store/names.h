/* What users may call things. */
#pragma once

#include "core/base/error.h"

enum { QD_MAX_NAME_BYTES = 96, QD_MAX_PATH_BYTES = 1024, QD_MAX_PATH_PART_BYTES = 200 };

bool qd_is_utf8(const char *text);

/* The name of a checkpoint, a corpus or an artifact. */
bool qd_name_check(const char *name, qd_error *err);
/* An artifact's name must also pass as the Hub repository quantd/NAME. */
bool qd_name_check_for_hub(const char *name, qd_error *err);
/* Drops each dot or hyphen that repeats the one before it, which a Hub name cannot have. */
void qd_name_squeeze(char *name);
/* A short name for what a URL points at, or a shorter form of a name. The caller frees it. */
char *qd_name_stem(const char *source);

/* A file's path inside a folder: text that cannot lead out of it. */
bool qd_relative_path_check(const char *path, qd_error *err);
/* A copy with '?' for what is not text. The caller frees it. */
char *qd_relative_path_printable(const char *path);
/* Whether version control, a download tool or an operating system left this file in a folder. */
bool qd_relative_path_is_litter(const char *path);

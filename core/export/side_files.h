/* The files that an artifact takes over from its origin. */
#pragma once

#include "core/checkpoint/origin.h"

/* An object: each one's path in the artifact, and the path that it is copied from. */
json_t *qd_side_files(qd_origin origin, qd_error *err);

/* Copies them into `folder`, with nothing private in their configs. */
bool qd_side_files_copy(qd_origin origin, const char *folder, qd_error *err);

/* Who may call: bearer tokens, and the origins whose pages a browser lets in. */
#pragma once

#include "api/request.h"

/* Sets request->reads_only. */
bool qd_authenticate(qd_request *request, qd_error *err);

/* Whether this is a browser asking what it may send, which it does without a token. */
bool qd_is_preflight(const qd_request *request, const char *method);
bool qd_answer_preflight(qd_request *request, qd_error *err);
/* Lets a page of an allowed origin read the reply. */
void qd_add_cors_headers(qd_request *request);

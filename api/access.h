/* Who may call: bearer tokens, sessions, and the origins whose pages a browser lets in. */
#pragma once

#include "api/request.h"

/* Sets request->reads_only. */
bool qd_authenticate(qd_request *request, qd_error *err);

/* A session is a cookie that stands in for the token where a browser cannot send a header. */
bool qd_open_session(qd_request *request, qd_error *err);
bool qd_close_session(qd_request *request, qd_error *err);
bool qd_has_session(const qd_request *request);

/* Whether this is a browser asking what it may send, which it does without a token. */
bool qd_is_preflight(const qd_request *request, const char *method);
bool qd_answer_preflight(qd_request *request, qd_error *err);
/* Lets a page of an allowed origin read the reply. */
void qd_add_cors_headers(qd_request *request);

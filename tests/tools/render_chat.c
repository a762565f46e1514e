/* render-chat: reads one {"folder", "messages", "tools", "generation_prompt"} a line, and answers
 * each with {"text"} or with {"code", "error"}. */
#include <stdio.h>
#include <stdlib.h>

#include "core/base/json.h"
#include "core/text/template/chat.h"

static json_t *answer(const json_t *request) {
    qd_error err;
    qd_text text = {0};
    qd_chat *chat = qd_chat_open(qd_json_string(request, "folder"), &err);
    bool ok = chat && qd_chat_render(chat, json_object_get(request, "messages"),
                                     json_object_get(request, "tools"),
                                     qd_json_flag(request, "generation_prompt"), &text, &err);
    json_t *reply =
        ok ? json_pack("{s:s%}", "text", qd_text_view(&text).bytes, text.size)
           : json_pack("{s:s,s:s}", "code", qd_code_name(err.code), "error", err.message);
    qd_chat_free(chat);
    free(text.bytes);
    return reply;
}

int main(void) {
    json_t *request;
    while ((request = json_loadf(stdin, JSON_ALLOW_NUL | JSON_DISABLE_EOF_CHECK, NULL))) {
        json_auto_t *reply = answer(request);
        json_dumpf(reply, stdout, JSON_COMPACT);
        putchar('\n');
        json_decref(request);
    }
    return 0;
}

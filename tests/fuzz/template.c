/* A chat template. The parts are the template, {"messages", "tools"}, and tokenizer_config.json. */
#include "core/text/template/chat.h"
#include "tests/fuzz/support.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    qd_view input = {(const char *)bytes, size};
    scratch_file("chat_template.jinja", next_part(&input));
    qd_view part = next_part(&input);
    scratch_file("tokenizer_config.json", next_part(&input));
    qd_error err = {0};
    qd_chat *chat = qd_chat_open(scratch_folder(), &err);
    if (!accepted(chat, &err))
        return 0;
    json_auto_t *row = json_loadb(part.bytes, part.size, JSON_ALLOW_NUL, NULL);
    if (!row)
        row = json_pack("{s[{ssss}]}", "messages", "role", "user", "content", "Caf\u00E9?");
    qd_text text = {0};
    bool ok = qd_chat_render(chat, json_object_get(row, "messages"), json_object_get(row, "tools"),
                             size % 2, &text, &err);
    assert(accepted(ok, &err) ? qd_view_valid(qd_text_view(&text)) == text.size : !text.size);
    free(text.bytes);
    qd_chat_free(chat);
    return 0;
}

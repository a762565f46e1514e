#include "core/text/tool_calls.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/text/formats/fields.h"

/* NULL unless `item` is a tool. One of a kind other than "function" is passed on as it is. */
static json_t *tool_of(json_t *item) {
    if (json_is_object(json_object_get(item, "function")))
        return json_incref(item);
    bool is_function = !qd_json_string(item, "type") || qd_json_is(item, "type", "function");
    if (!is_function || !qd_json_string(item, "name"))
        return json_is_object(item) ? json_incref(item) : NULL;
    json_t *function = json_copy(item);
    json_object_del(function, "type");
    return json_pack("{s:s,s:o}", "type", "function", "function", function);
}

/* Text that is not JSON stays as the model wrote it. */
static json_t *arguments_of(json_t *given) {
    json_t *decoded = given ? qd_field_decode(given) : json_object();
    return decoded ? decoded : json_incref(given);
}

static json_t *call_of(json_t *item) {
    static const char *const names[] = {"arguments", "parameters", "input", "args", NULL};
    json_t *inner = json_object_get(item, "function");
    json_t *given = json_is_object(inner) ? inner : item;
    if (!qd_json_string(given, "name"))
        return NULL;
    json_t *call =
        given == inner ? json_copy(item) : json_pack("{s:O*}", "id", qd_field_get(item, "id"));
    json_t *function = given == inner ? json_copy(inner)
                                      : json_pack("{s:O}", "name", json_object_get(item, "name"));
    json_object_set_new(function, "arguments",
                        arguments_of(qd_field_get(given, qd_field_first(given, names))));
    json_object_set_new(call, "type", json_string("function"));
    json_object_set_new(call, "function", function);
    return call;
}

static bool add_each(json_t *list, json_t *value, json_t *(*convert)(json_t *)) {
    json_auto_t *decoded = qd_field_decode(value);
    json_auto_t *items = json_is_array(decoded) ? json_incref(decoded) : json_pack("[O]", decoded);
    bool ok = items != NULL;
    for (size_t i = 0; ok && !json_is_null(decoded) && i < json_array_size(items); i++) {
        json_auto_t *item = qd_field_decode(json_array_get(items, i));
        ok = json_array_append_new(list, convert(item)) == 0;
    }
    return ok;
}

bool qd_tools_add(json_t *list, json_t *tools, qd_error *err) {
    return add_each(list, tools, tool_of) ||
           qd_fail(err, QD_INVALID,
                   "\"tools\" must be a JSON list of function schemas. For a table's cell, write "
                   "it with json.dumps. If it is something else, rename the field.");
}

bool qd_tool_calls_add(json_t *list, json_t *calls, qd_error *err) {
    return add_each(list, calls, call_of) ||
           qd_fail(err, QD_INVALID,
                   "A tool call must be JSON such as {\"name\": \"f\", \"arguments\": {}}. To send "
                   "it as plain text, make it the content of an assistant's turn.");
}

json_t *qd_tool_calls_as_text(const json_t *messages) {
    json_auto_t *copy = json_deep_copy(messages);
    bool any = false;
    size_t i, k;
    json_t *message, *call;
    json_array_foreach (copy, i, message)
        json_array_foreach (json_object_get(message, "tool_calls"), k, call) {
            any = true;
            if (!qd_field_get(message, "content"))
                json_object_set_new(message, "content", json_null());
            json_t *function = json_object_get(call, "function");
            QD_AUTOFREE char *text = json_dumps(json_object_get(function, "arguments"), 0);
            if (text)
                json_object_set_new(function, "arguments", json_string(text));
        }
    return any ? json_incref(copy) : NULL;
}

#include "core/plan/schema.h"

#include <string.h>

#include "core/base/labels.h"
#include "core/plan/option_table.h"

static json_t *schema_of(const qd_option *option) {
    static const char *const types[] = {
        [QD_NAME] = "string",     [QD_KEYWORD] = "string", [QD_CHOICE] = "string",
        [QD_INTEGER] = "integer", [QD_NUMBER] = "number",  [QD_FLAG] = "boolean",
        [QD_TEXTS] = "array",     [QD_OBJECTS] = "array",  [QD_LABELS] = "object",
        [QD_SECTION] = "object"};
    json_t *schema = json_pack("{s:s, s:o*}", "description", option->help, "default",
                               qd_option_fallback(option));
    json_int_t low = (json_int_t)option->low, high = (json_int_t)option->high;
    json_auto_t *limits =
        option->kind == QD_KEYWORD || option->kind == QD_CHOICE
            ? json_pack("{s:o}", "enum", qd_option_names(option))
        : option->kind == QD_INTEGER ? json_pack("{s:I, s:I}", "minimum", low, "maximum", high)
        : option->kind == QD_NUMBER
            ? json_pack("{s:f, s:f}", "minimum", option->low, "maximum", option->high)
        : option->kind == QD_TEXTS   ? json_pack("{s:{s:s}, s:I, s:I}", "items", "type", "string",
                                                 "minItems", low, "maxItems", high)
        : option->kind == QD_OBJECTS ? json_pack("{s:{s:s}, s:I, s:I}", "items", "type", "object",
                                                 "minItems", low, "maxItems", high)
        : option->kind == QD_LABELS  ? qd_labels_schema()
        : option->kind == QD_NAME    ? json_pack("{s:i}", "minLength", 1)
        : option->kind == QD_SECTION
            ? json_pack("{s:{}, s:b}", "properties", "additionalProperties", false)
            : json_object();
    json_object_update(schema, limits);
    /* null counts as absent. */
    json_object_set_new(schema, "type",
                        json_pack("[s s* s]", types[option->kind],
                                  option->may_be_false ? "boolean" : NULL, "null"));
    json_array_append_new(json_object_get(schema, "enum"), json_null());
    json_t *job_types = json_array();
    for (const qd_option_choice *type = qd_option_named("type")->choices; type->name; type++)
        if (option->types & type->value)
            json_array_append_new(job_types, json_string(type->name));
    json_object_set_new(schema, "x-job-types", job_types);
    return schema;
}

json_t *qd_job_schema(void) {
    json_t *top = json_object(), *section = NULL;
    QD_EACH_OPTION (option) {
        json_t *schema = schema_of(option);
        const char *dot = strchr(option->path, '.');
        json_object_set_new(dot ? section : top, dot ? dot + 1 : option->path, schema);
        if (option->kind == QD_SECTION)
            section = json_object_get(schema, "properties");
    }
    return json_pack("{s:s, s:o, s:b}", "type", "object", "properties", top, "additionalProperties",
                     false);
}

static json_t *names_of(const char *path) {
    return qd_option_names(qd_option_named(path));
}

json_t *qd_job_capabilities(void) {
    return json_pack("{s:o, s:o, s:o, s:o}", "methods", names_of("method"), "schemes",
                     names_of("scheme"), "families", names_of("family"), "formats",
                     names_of("format"));
}

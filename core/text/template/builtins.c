#include "core/text/template/builtins.h"

const qd_builtin *qd_builtin_find(qd_sandbox *box, const qd_builtin *table, qd_view name) {
    for (; table->names; table++) {
        qd_sandbox_step(box, 1);
        if (qd_string_among(name, table->names) >= 0)
            return table;
    }
    return NULL;
}

static size_t count_words(const char *words) {
    size_t count = *words != 0;
    for (; *words; words++)
        count += *words == ' ';
    return count;
}

static bool bind_arguments(qd_call *call, const qd_builtin *builtin) {
    const qd_items *positional = &call->arguments->positional, *named = &call->arguments->named;
    if (positional->count > count_words(builtin->parameters))
        return false;
    for (size_t i = 0; i < positional->count; i++)
        call->at[i] = positional->at[i];
    for (size_t i = 0; i < named->count; i += 2) {
        int place = qd_string_among(named->at[i].text, builtin->parameters);
        if (place < (int)positional->count)
            return false;
        call->at[place] = named->at[i + 1];
    }
    for (int i = 0; i < builtin->required; i++)
        if (call->at[i].kind == QD_VALUE_ABSENT)
            return false;
    return true;
}

qd_value qd_builtin_call(qd_sandbox *box, const qd_builtin *table, const char *noun, qd_view name,
                         qd_value self, const qd_arguments *arguments) {
    const qd_builtin *builtin = qd_builtin_find(box, table, name);
    if (!builtin || !builtin->run)
        qd_sandbox_refuse(box, "the %s `%.*s`", noun, QD_SHOWN(name));
    if (self.kind == QD_VALUE_MARKUP)
        qd_sandbox_refuse(box, "the %s `%.*s` after `safe`", noun, QD_SHOWN(name));
    qd_call call = {box, self, .arguments = arguments, .variant = builtin->variant};
    if (builtin->parameters && !bind_arguments(&call, builtin))
        qd_sandbox_refuse(box, "the %s `%.*s` with these arguments", noun, QD_SHOWN(name));
    qd_sandbox_enter(box);
    qd_value result = builtin->run(&call);
    qd_sandbox_leave(box);
    return result;
}

/* The global functions of Jinja and of transformers. */
#include "core/base/memory.h"
#include "core/text/template/builtins.h"
#include "core/text/template/print.h"

enum { MAX_RANGE = 100000 }; /* the limit of Jinja's sandbox */

static qd_value range(const qd_call *call) {
    size_t given = call->arguments->positional.count;
    int64_t at = given > 1 ? qd_value_need_int(call->box, call->at[0]) : 0;
    int64_t end = qd_value_need_int(call->box, call->at[given > 1]);
    int64_t step = given > 2 ? qd_value_need_int(call->box, call->at[2]) : 1;
    if (!step)
        qd_sandbox_fail(call->box, "a range has a step of 0");
    qd_value result = qd_value_new(call->box, QD_VALUE_RANGE);
    while (step < 0 ? at > end : at < end) {
        if (result.items->count == MAX_RANGE)
            qd_sandbox_fail(call->box, "a range is over the limit of %d items", MAX_RANGE);
        qd_items_add(call->box, result.items, qd_value_int(at));
        if (__builtin_add_overflow(at, step, &at))
            break;
    }
    return result;
}

static void update(qd_sandbox *box, qd_items *dict, const qd_items *more) {
    for (size_t i = 0; i < more->count; i += 2)
        qd_dict_set(box, dict, more->at[i], more->at[i + 1]);
}

static qd_value make_mapping(const qd_call *call) {
    const qd_items *positional = &call->arguments->positional;
    qd_value result = qd_value_new(call->box, (qd_value_kind)call->variant);
    for (size_t i = 0; i < positional->count; i++) {
        if (i || positional->at[i].kind != QD_VALUE_DICT)
            qd_sandbox_refuse(call->box, "`dict` or `namespace` of anything but one dict");
        update(call->box, result.items, positional->at[i].items);
    }
    update(call->box, result.items, &call->arguments->named);
    return result;
}

static qd_value raise_exception(const qd_call *call) {
    qd_view message = qd_value_print(call->box, call->at[0]);
    qd_sandbox_fail(call->box, "it raised \"%.*s\"", QD_SHOWN(message));
}

/* A job must give the same bytes on any day. This is the date that Llama 3.1's template states. */
static qd_value strftime_now(const qd_call *call) {
    static const struct {
        const char *directive, *text;
    } fields[] = {
        {"%Y", "2024"}, {"%y", "24"},  {"%m", "07"},  {"%-m", "7"},       {"%B", "July"},
        {"%b", "Jul"},  {"%d", "26"},  {"%-d", "26"}, {"%e", "26"},       {"%A", "Friday"},
        {"%a", "Fri"},  {"%H", "00"},  {"%I", "12"},  {"%M", "00"},       {"%S", "00"},
        {"%p", "AM"},   {"%j", "208"}, {"%%", "%"},   {"%T", "00:00:00"}, {"%F", "2024-07-26"},
    };
    qd_text text = {0};
    for (qd_view rest = qd_value_need_string(call->box, call->at[0]); rest.size;) {
        if (rest.bytes[0] != '%' && rest.bytes[0] != '\0') {
            qd_string_add_character(call->box, &text, qd_string_take(&rest));
            continue;
        }
        size_t i = 0;
        while (!qd_view_starts(rest, qd_view_of(fields[i].directive)))
            if (++i == QD_COUNT(fields))
                qd_sandbox_refuse(call->box, "the date format `%.*s`", QD_SHOWN(rest));
        qd_sandbox_step(call->box, i);
        qd_sandbox_add(call->box, &text, qd_view_of(fields[i].text));
        rest = qd_view_from(rest, strlen(fields[i].directive));
    }
    return qd_value_string(qd_text_view(&text));
}

const qd_builtin qd_functions[] = {
    {"range", range, "- - -", 1},
    {"dict", make_mapping, NULL, 0, QD_VALUE_DICT},
    {"namespace", make_mapping, NULL, 0, QD_VALUE_NAMESPACE},
    {"raise_exception", raise_exception, "message", 1},
    {"strftime_now", strftime_now, "format", 1},
    {"cycler joiner lipsum"}, /* defined, and refused when called */
    {NULL},
};

#include "core/base/warning.h"

#include <stdarg.h>
#include <stdlib.h>

#include "core/base/view.h"

enum { MAX_WARNINGS = 32 }; /* a corpus can have any number of fields */

void qd_warning_add(json_t *warnings, const char *format, ...) {
    if (!warnings || json_array_size(warnings) >= MAX_WARNINGS)
        return;
    va_list arguments;
    va_start(arguments, format);
    char line[512];
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    qd_text text = {0};
    qd_text_add_mended(&text, qd_view_of(line)); /* a name may have been cut within a character */
    json_auto_t *sentence = json_stringn(text.bytes, text.size);
    free(text.bytes);
    for (size_t i = 0; i < json_array_size(warnings); i++)
        if (json_equal(json_array_get(warnings, i), sentence))
            return;
    json_array_append(warnings, sentence);
}

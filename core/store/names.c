#include "core/store/names.h"

#include <ctype.h>
#include <fnmatch.h>
#include <jansson.h>
#include <limits.h>
#include <string.h>

#include "core/base/memory.h"

#define LETTERS_AND_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

bool qd_is_utf8(const char *text) {
    json_auto_t *string = json_string(text);
    return string != NULL;
}

bool qd_name_check(const char *name, qd_error *err) {
    size_t length = strspn(name, LETTERS_AND_DIGITS "._-");
    if (strspn(name, LETTERS_AND_DIGITS) && !name[length] && length <= QD_MAX_NAME_BYTES)
        return true;
    return qd_fail(err, QD_INVALID,
                   "'%.200s' cannot be a name. Use up to %d letters, digits, dots, underscores "
                   "and hyphens, starting with a letter or a digit.",
                   name, QD_MAX_NAME_BYTES);
}

bool qd_name_check_for_hub(const char *name, qd_error *err) {
    static const char *const refused[] = {"*--*", "*..*", "*[.-]", "*.git"};
    for (size_t i = 0; i < QD_COUNT(refused); i++)
        if (fnmatch(refused[i], name, 0) == 0)
            return qd_fail(
                err, QD_INVALID,
                "Hugging Face's libraries could not download an artifact named '%s'. "
                "Use a name without '--' or '..' that does not end in '.', '-' or '.git'.",
                name);
    return true;
}

void qd_name_squeeze(char *name) {
    char *end = name;
    for (const char *at = name; *at; at++)
        if (end == name || *at != end[-1] || !strchr(".-", *at))
            *end++ = *at;
    *end = '\0';
}

char *qd_name_stem(const char *source) {
    /* A Hub revision follows the repository, and may itself have slashes. */
    size_t end = strncmp(source, "hf://", 5) == 0 ? strcspn(source, "@") : strlen(source);
    while (end && source[end - 1] == '/')
        end--;
    const char *slash = memrchr(source, '/', end), *start = slash ? slash + 1 : source;
    while (start < source + end && !isalnum((unsigned char)*start))
        start++;
    int length = (int)(source + end - start);
    char *stem = length ? qd_format("%.*s", length < 64 ? length : 64, start) : qd_format("source");
    for (char *at = stem; *at; at++)
        if (!isalnum((unsigned char)*at) && !strchr("._", *at))
            *at = '-';
    return stem;
}

static const char *fault_of_path(const char *path) {
    if (strlen(path) > QD_MAX_PATH_BYTES)
        return "is too long";
    if (!qd_is_utf8(path))
        return "is not UTF-8";
    for (const char *at = path; *at; at++)
        if ((unsigned char)*at < ' ' || *at == '\\')
            return "has a control character or a backslash";
    if (*path == '/')
        return "is absolute";
    for (const char *part = path;; part++) {
        size_t length = strcspn(part, "/");
        if (length <= 2 && strspn(part, ".") == length)
            return "has a part that is empty, '.' or '..'";
        if (length > QD_MAX_PATH_PART_BYTES)
            return "has a part that is too long";
        part += length;
        if (!*part)
            return NULL;
    }
}

bool qd_relative_path_check(const char *path, qd_error *err) {
    const char *fault = fault_of_path(path);
    return !fault || qd_fail(err, QD_INVALID,
                             "The path '%.300s' %s. Use a plain path inside the model's folder, of "
                             "up to %d bytes, and %d between slashes.",
                             path, fault, QD_MAX_PATH_BYTES, QD_MAX_PATH_PART_BYTES);
}

char *qd_relative_path_printable(const char *path) {
    unsigned char last = qd_is_utf8(path) ? UCHAR_MAX : '~';
    char *printable = qd_format("%s", path);
    for (unsigned char *at = (unsigned char *)printable; *at; at++)
        if (*at < ' ' || *at > last)
            *at = '?';
    return printable;
}

bool qd_relative_path_is_litter(const char *path) {
    static const char *const marks[] = {"/.git/", "/.cache/", "/__MACOSX/", "/.DS_Store/", "/._"};
    QD_AUTOFREE char *enclosed = qd_format("/%s/", path);
    for (size_t i = 0; i < QD_COUNT(marks); i++)
        if (strstr(enclosed, marks[i]))
            return true;
    return false;
}

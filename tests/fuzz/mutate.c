/* Nearly any change to the bytes of JSON breaks it, and then tests only jansson. So half of the
 * mutations change one value of a part that is JSON, and write the part out again. */
#include "kernels/math/random.h"
#include "tests/fuzz/support.h"

size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t room);
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t room, unsigned seed);

static uint64_t key;

static size_t below(size_t count) {
    key = qd_key(key, 0);
    return count ? key % count : 0;
}

/* A place in an array, or with a `name` in an object. Its value is NULL if that is empty. */
typedef struct {
    json_t *parent, *value;
    size_t index;
    const char *name;
} slot;

static slot pick(json_t *parent) {
    slot at = {parent, .index = below(json_array_size(parent) + json_object_size(parent))};
    void *member = json_object_iter(parent);
    for (size_t i = 0; member && i < at.index; i++)
        member = json_object_iter_next(parent, member);
    at.name = json_object_iter_key(member);
    at.value = member ? json_object_iter_value(member) : json_array_get(parent, at.index);
    return json_array_size(at.value) + json_object_size(at.value) && below(4) ? pick(at.value) : at;
}

/* NULL where it is no longer UTF-8. */
static json_t *mutated_string(const json_t *string) {
    size_t size = json_string_length(string), room = size + 32;
    QD_AUTOFREE char *text = memcpy(QD_NEW(char, room), json_string_value(string), size);
    return json_stringn(text, LLVMFuzzerMutate((uint8_t *)text, size, room));
}

static json_t *replacement(json_t *root, const json_t *old) {
    const char *const others[] = {"null", "true", "false", "[]", "{}", "\"\"", "0.5", "1e308"};
    if (json_is_string(old) && below(4))
        return mutated_string(old);
    if (json_is_number(old) && below(4)) /* near a power of two */
        return json_integer((json_int_t)((1ULL << below(1 + below(64))) + below(4) - 2));
    return below(2) ? json_deep_copy(pick(root).value)
                    : json_loads(others[below(QD_COUNT(others))], JSON_DECODE_ANY, NULL);
}

static void change(json_t *root) {
    slot at = pick(root);
    json_t *value = below(8) ? replacement(root, at.value) : NULL;
    if (at.name && value)
        json_object_set_new(at.parent, at.name, value);
    else if (at.name)
        json_object_del(at.parent, at.name);
    else if (!value || below(2))
        json_array_remove(at.parent, at.index);
    if (!at.name)
        json_array_insert_new(at.parent, at.index, value);
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t room, unsigned seed) {
    key = seed;
    qd_view rest = {(const char *)bytes, size}, part = {0};
    for (size_t skipped = below(2) ? below(size) : size; skipped < size;) {
        part = next_part(&rest);
        if (size - rest.size > skipped)
            break;
    }
    json_auto_t *root = json_loadb(part.bytes, part.size, JSON_ALLOW_NUL, NULL);
    if (!root)
        return LLVMFuzzerMutate(bytes, size, room);
    change(root);
    QD_AUTOFREE char *text = json_dumps(root, JSON_COMPACT);
    size_t start = (size_t)(part.bytes - (const char *)bytes), end = start + part.size;
    qd_view changed = qd_view_of(text);
    if (size - part.size + changed.size > room)
        return size;
    memmove(bytes + start + changed.size, bytes + end, size - end);
    memcpy(bytes + start, changed.bytes, changed.size);
    return size - part.size + changed.size;
}

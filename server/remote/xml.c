#include "server/remote/xml.h"

#include <expat.h>
#include <string.h>

#include "core/base/json.h"
#include "core/base/memory.h"

#define TEXT_KEY "" /* no element has this name */

enum { MAX_DEPTH = 16 };

typedef struct {
    XML_Parser parser;
    json_t *open[MAX_DEPTH + 1]; /* the document, and the elements that have not ended */
    int depth;
    char *text; /* since the last start tag */
    size_t size, capacity;
} reader;

static void on_start(void *context, const char *name, const char **attributes) {
    (void)attributes;
    reader *self = context;
    if (self->depth == MAX_DEPTH) {
        XML_StopParser(self->parser, XML_FALSE);
        return;
    }
    json_t *parent = self->open[self->depth], *element = json_object();
    if (!json_object_get(parent, name))
        json_object_set_new(parent, name, json_array());
    json_array_append_new(json_object_get(parent, name), element);
    self->open[++self->depth] = element;
    self->size = 0;
}

static void on_text(void *context, const char *text, int size) {
    reader *self = context;
    self->text = qd_grow(self->text, &self->capacity, self->size + (size_t)size, 1);
    memcpy(self->text + self->size, text, (size_t)size);
    self->size += (size_t)size;
}

static void on_end(void *context, const char *name) {
    (void)name;
    reader *self = context;
    json_t *element = self->open[self->depth--];
    if (!json_object_size(element))
        json_object_set_new(element, TEXT_KEY,
                            json_stringn(self->size ? self->text : "", self->size));
}

/* Its entities could make a small answer huge. */
static void on_doctype(void *context, const char *name, const char *system, const char *public_id,
                       int has_subset) {
    (void)name, (void)system, (void)public_id, (void)has_subset;
    XML_StopParser(((reader *)context)->parser, XML_FALSE);
}

json_t *qd_xml_parse(const char *text, size_t size, const char *root) {
    json_auto_t *document = json_object();
    reader self = {.parser = XML_ParserCreate(NULL), .open = {document}};
    if (!self.parser)
        return NULL;
    XML_SetUserData(self.parser, &self);
    XML_SetElementHandler(self.parser, on_start, on_end);
    XML_SetCharacterDataHandler(self.parser, on_text);
    XML_SetStartDoctypeDeclHandler(self.parser, on_doctype);
    size_t blank = strspn(text, " \t\r\n"); /* which keeps a slow answer's connection open */
    bool ok = XML_Parse(self.parser, text + blank, (int)(size - blank), XML_TRUE) == XML_STATUS_OK;
    XML_ParserFree(self.parser);
    free(self.text);
    return ok ? json_incref(json_array_get(json_object_get(document, root), 0)) : NULL;
}

const char *qd_xml_text(const json_t *element, const char *name) {
    return qd_json_string(json_array_get(json_object_get(element, name), 0), TEXT_KEY);
}

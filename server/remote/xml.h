/* XML as a tree of JSON. An element is an object that has, under each name, the array of its
 * children of that name. Attributes are dropped. */
#pragma once

#include <jansson.h>

/* The root element. NULL if the text is not plain, well-formed XML with that root. */
json_t *qd_xml_parse(const char *text, size_t size, const char *root);

/* The text of the first child of that name, or NULL. `element` may be NULL. */
const char *qd_xml_text(const json_t *element, const char *name);

/* JSON's strings, as text. */
#ifndef MOONPOOL_JSON_STRING_H
#define MOONPOOL_JSON_STRING_H

#include "bytes.h"

/* How many bytes at the start of `text` are ASCII that stands for itself between quotes. */
size_t json_plain_prefix(const char *text, size_t length);

/* Appends `text` quoted and escaped, with U+FFFD for each invalid sequence.
 * Returns false if memory runs out. */
bool json_append_string(struct bytes *out, const char *text, size_t length);

#endif

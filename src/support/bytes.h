/* A growing byte string. A zeroed one is empty. */
#ifndef MOONPOOL_BYTES_H
#define MOONPOOL_BYTES_H

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

struct bytes {
    char *data; /* NULL until something is appended */
    size_t length, capacity;
};

/* Makes room for `length` more. These two return false, and change nothing, if memory runs out. */
bool bytes_grow(struct bytes *bytes, size_t length);

static inline bool bytes_append(struct bytes *bytes, const char *data, size_t length)
{
    if (length == 0) {
        return true;
    }
    if (length > bytes->capacity - bytes->length && !bytes_grow(bytes, length)) {
        return false;
    }
    memcpy(bytes->data + bytes->length, data, length);
    bytes->length += length;
    return true;
}

void bytes_free(struct bytes *bytes);

#endif

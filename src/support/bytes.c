#include "bytes.h"

#include <stdlib.h>

bool bytes_grow(struct bytes *bytes, size_t length)
{
    size_t needed = bytes->length + length;
    size_t capacity = needed > 2 * bytes->capacity ? needed : 2 * bytes->capacity;
    char *grown = realloc(bytes->data, capacity);
    if (!grown) {
        return false;
    }
    bytes->data = grown;
    bytes->capacity = capacity;
    return true;
}

void bytes_free(struct bytes *bytes)
{
    free(bytes->data);
    *bytes = (struct bytes){0};
}

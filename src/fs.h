/* What other modules use of fs.c. */
#ifndef MOONPOOL_FS_H
#define MOONPOOL_FS_H

#include <stdbool.h>
#include <stddef.h>

/* Whether a file can be read and has just this content. */
bool file_holds(const char *path, const char *content, size_t length);

#endif

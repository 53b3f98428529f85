/* What other modules use of fs.c. */
#ifndef MOONPOOL_FS_H
#define MOONPOOL_FS_H

#include <lua.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* An argument that must be one name: only the last of a path can be kept from being followed. */
const char *file_check_name(lua_State *L, int index);

/* "file", "directory", "link" or "other". */
const char *file_type_name(mode_t mode);

/* Whether a file can be read and has just this content. */
bool file_holds(const char *path, const char *content, size_t length);

#endif

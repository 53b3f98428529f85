/* moonpool.sys.bytecode: loads a module that the build has compiled. Done in Lua, this would leave
 * two copies of every module to the collector. */
#include "fs.h"
#include "support/bind.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct bytes {
    const char *start;
    size_t length;
};

/* The file's content, which the caller frees, or NULL with errno set. */
static char *read_file(const char *path, size_t *length)
{
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (file < 0)
        return NULL;
    struct stat status;
    char *content = fstat(file, &status) == 0 ? malloc((size_t)status.st_size) : NULL;
    ssize_t count = content ? read(file, content, (size_t)status.st_size) : 0;
    *length = count > 0 ? (size_t)count : 0;
    close(file);
    return content;
}

/* Takes one of string.pack's "s4" off the front of `rest`, if it is whole. */
static bool take_field(struct bytes *rest, struct bytes *field)
{
    uint32_t length;
    if (rest->length < sizeof length)
        return false;
    memcpy(&length, rest->start, sizeof length);
    if (rest->length - sizeof length < length)
        return false;
    *field = (struct bytes){rest->start + sizeof length, length};
    *rest = (struct bytes){field->start + length, rest->length - sizeof length - length};
    return true;
}

static int bytecode_load(lua_State *L)
{
    const char *path = bind_c_string(L, 1);
    const char *sources = bind_c_string(L, 2);
    struct bytes rest, name, source, code;
    char *content = read_file(path, &rest.length);
    if (!content)
        return bind_failure(L, errno, path);

    /* Nothing raises from here until `content` is freed. */
    rest.start = content;
    char source_path[PATH_MAX];
    bool is_loaded = take_field(&rest, &name) && take_field(&rest, &source) &&
                     take_field(&rest, &code) && name.length < PATH_MAX &&
                     snprintf(source_path, sizeof source_path, "%s%.*s", sources, (int)name.length,
                              name.start) < PATH_MAX &&
                     file_holds(source_path, source.start, source.length) &&
                     luaL_loadbufferx(L, code.start, code.length, path, "b") == LUA_OK;
    free(content);
    if (!is_loaded)
        return 0;
    lua_pushstring(L, source_path);
    return 2;
}

int open_bytecode(lua_State *L)
{
    static const luaL_Reg functions[] = {{"load", bytecode_load}, {NULL, NULL}};
    luaL_newlib(L, functions);
    return 1;
}

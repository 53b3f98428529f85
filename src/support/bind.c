#include "support/bind.h"

#include <errno.h>
#include <stdbool.h>
#include <string.h>

void bind_class(lua_State *L, const char *name, const luaL_Reg *methods, lua_CFunction release)
{
    luaL_newmetatable(L, name);
    lua_pushcfunction(L, release);
    lua_setfield(L, -2, "__gc");
    lua_pushcfunction(L, release);
    lua_setfield(L, -2, "__close");

    lua_newtable(L);
    luaL_setfuncs(L, methods, 0);
    lua_pushcfunction(L, release);
    lua_setfield(L, -2, "close");
    lua_setfield(L, -2, "__index");
    lua_pop(L, 1);
}

void *bind_new(lua_State *L, const char *name, size_t size, int user_values)
{
    void *object = lua_newuserdatauv(L, size, user_values);
    memset(object, 0, size);
    luaL_setmetatable(L, name);
    return object;
}

int bind_failure(lua_State *L, int error, const char *subject)
{
    lua_pushnil(L);
    if (subject)
        lua_pushfstring(L, "%s: %s", subject, strerror(error));
    else
        lua_pushstring(L, strerror(error));
    lua_pushstring(L, strerrorname_np(error));
    return 3;
}

int bind_status(lua_State *L, int status, const char *subject)
{
    if (status < 0)
        return bind_failure(L, errno, subject);
    lua_pushboolean(L, true);
    return 1;
}

const char *bind_c_string(lua_State *L, int index)
{
    size_t length;
    const char *text = luaL_checklstring(L, index, &length);
    if (strlen(text) != length)
        luaL_error(L, "a path, argument or variable cannot contain a NUL byte");
    return text;
}

void bind_set_integer(lua_State *L, const char *name, lua_Integer value)
{
    lua_pushinteger(L, value);
    lua_setfield(L, -2, name);
}

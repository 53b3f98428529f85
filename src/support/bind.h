/* What every C module needs in order to meet Lua. */
#ifndef MOONPOOL_BIND_H
#define MOONPOOL_BIND_H

#include <lauxlib.h>
#include <lua.h>

/* Registers the metatable `name`. `release` serves as close, __close and __gc, so it must be
 * repeatable and must not raise. */
void bind_class(lua_State *L, const char *name, const luaL_Reg *methods, lua_CFunction release);

/* Pushes a zeroed userdata of a class. Make it before acquiring what it owns: after that, an
 * error at any point leaks nothing. */
void *bind_new(lua_State *L, const char *name, size_t size, int user_values);

/* Pushes nil, "subject: reason" and the error's name ("ENOENT"), and returns 3. `subject` may be
 * NULL. */
int bind_failure(lua_State *L, int error, const char *subject);

/* The results of a system call that gave `status`: true, or bind_failure if it is negative. */
int bind_status(lua_State *L, int status, const char *subject);

/* Like luaL_checkstring, but refuses a NUL byte, at which C would silently cut the string. */
const char *bind_c_string(lua_State *L, int index);

/* Sets a field of the table on top of the stack. */
void bind_set_integer(lua_State *L, const char *name, lua_Integer value);

#endif

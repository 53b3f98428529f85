/* How JSON values look in Lua, and the two conversions.
 *
 * A table is marked by its metatable: `__jsontype` is "array" or "object", and `__jsonorder`
 * maps the keys that come first to their rank. A list with the raw mark holds the pieces of an
 * array that is already encoded. null and big integers are literals: userdata that hold their own
 * JSON text, NUL-terminated. */
#ifndef MOONPOOL_JSON_LUA_H
#define MOONPOOL_JSON_LUA_H

#include <stdbool.h>

#include <lua.h>

#include "bytes.h"
#include "json_scan.h"

/* The upvalues of every function of the module. */
#define JSON_NULL lua_upvalueindex(1)
#define JSON_ARRAY_MARK lua_upvalueindex(2)
#define JSON_RAW_MARK lua_upvalueindex(3)
#define JSON_USUAL_WORK lua_upvalueindex(4)
#define JSON_UPVALUE_COUNT 4

#define JSON_NULL_NAME "json.null"
#define JSON_BIGINT_NAME "json.bigint"

/* Owns what a conversion allocates, so that a Lua error leaks nothing. */
struct json_work {
    struct json_block *nodes;
    struct bytes text;
    struct json_scan scan;
    bool in_use;
};

/* Pushes the upvalues above. */
void json_push_upvalues(lua_State *L);

/* Pushes an empty json_work that is released when the calling function ends. */
struct json_work *json_push_work(lua_State *L);

void json_push_literal(lua_State *L, const char *name, const char *text, size_t length);

/* The text of the literal at `index`, or NULL if it is something else. */
const char *json_to_literal(lua_State *L, int index);

/* Pushes the mark of an object. With `ranks` other than 0, that index holds its key order. */
void json_push_object_mark(lua_State *L, int ranks);

/* Whether the table at `index` is marked as an array, or is unmarked and has a first item. */
bool json_is_array(lua_State *L, int index);

int json_decode(lua_State *L);
int json_encode(lua_State *L);
int json_encode_pieces(lua_State *L);
int json_keys(lua_State *L);

#endif

/* moonpool.sys.json: exact JSON on cJSON. The conversions are in support/json_*.c. */
#include <lauxlib.h>

#include "support/json_lua.h"
#include "support/utf8_lua.h"

/* A mark is a metatable, so marking must not take the place of the user's own. */
static void check_markable(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TTABLE);
    if (lua_getmetatable(L, 1)) {
        bool is_mark = lua_getfield(L, -1, "__jsontype") != LUA_TNIL;
        luaL_argcheck(L, is_mark, 1, "the table has a metatable of its own; mark a copy");
        lua_pop(L, 2);
    }
}

static void default_to_new_table(lua_State *L)
{
    lua_settop(L, 2);
    if (lua_isnil(L, 1)) {
        lua_newtable(L);
        lua_replace(L, 1);
    }
}

static int set_mark(lua_State *L)
{
    lua_setmetatable(L, 1);
    lua_settop(L, 1);
    return 1;
}

static int mark_array(lua_State *L)
{
    default_to_new_table(L);
    check_markable(L);
    lua_pushvalue(L, JSON_ARRAY_MARK);
    return set_mark(L);
}

static int mark_raw(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TTABLE);
    lua_pushvalue(L, JSON_RAW_MARK);
    return set_mark(L);
}

static void push_ranks(lua_State *L, int order)
{
    luaL_checktype(L, order, LUA_TTABLE);
    lua_newtable(L);
    for (lua_Integer rank = luaL_len(L, order); rank > 0; rank--) {
        luaL_argexpected(L, lua_geti(L, order, rank) == LUA_TSTRING, order, "list of keys");
        lua_pushinteger(L, rank);
        lua_rawset(L, -3);
    }
}

static int mark_object(lua_State *L)
{
    default_to_new_table(L);
    check_markable(L);
    if (lua_isnil(L, 2)) {
        luaL_getmetafield(L, 1, "__jsonorder");
    } else {
        push_ranks(L, 2);
    }
    json_push_object_mark(L, lua_istable(L, 3) ? 3 : 0);
    return set_mark(L);
}

static const char *type_name(lua_State *L)
{
    switch (lua_type(L, 1)) {
    case LUA_TTABLE:
        return json_is_array(L, 1) ? "array" : "object";
    case LUA_TNUMBER:
        return lua_isinteger(L, 1) ? "integer" : "number";
    case LUA_TSTRING:
    case LUA_TBOOLEAN:
        return luaL_typename(L, 1);
    default:
        if (lua_rawequal(L, 1, JSON_NULL)) {
            return "null";
        }
        return luaL_testudata(L, 1, JSON_BIGINT_NAME) ? "bigint" : NULL;
    }
}

static int type_of(lua_State *L)
{
    lua_pushstring(L, type_name(L));
    return 1;
}

static int valid_utf8(lua_State *L)
{
    size_t length;
    const char *text = luaL_checklstring(L, 1, &length);
    lua_settop(L, 1);
    if (utf8_valid_prefix(text, length) < length) {
        push_valid_utf8(L, text, length);
    }
    return 1;
}

static lua_Integer count_members(lua_State *L, int table)
{
    lua_Integer count = 0;
    for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1)) {
        count++;
    }
    return count;
}

static bool are_same(lua_State *L, int a, int b, int depth)
{
    if (!lua_istable(L, a) || !lua_istable(L, b)) {
        return lua_compare(L, a, b, LUA_OPEQ);
    }
    if (depth > JSON_MAX_DEPTH || !lua_checkstack(L, LUA_MINSTACK)) {
        return false;
    }
    int top = lua_gettop(L);
    lua_Integer count = 0;
    for (lua_pushnil(L); lua_next(L, a); lua_pop(L, 2)) {
        lua_pushvalue(L, top + 1);
        lua_rawget(L, b);
        if (!are_same(L, top + 2, top + 3, depth + 1)) {
            lua_settop(L, top);
            return false;
        }
        count++;
    }
    return count == count_members(L, b) &&
           (count > 0 || json_is_array(L, a) == json_is_array(L, b));
}

static int same(lua_State *L)
{
    lua_settop(L, 2);
    lua_pushboolean(L, are_same(L, 1, 2, 0));
    return 1;
}

int open_json(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"decode", json_decode},
        {"encode", json_encode},
        {"encode_pieces", json_encode_pieces},
        {"keys", json_keys},
        {"array", mark_array},
        {"object", mark_object},
        {"type", type_of},
        {"same", same},
        {"raw", mark_raw},
        {"valid_utf8", valid_utf8},
        {NULL, NULL},
    };
    luaL_newlibtable(L, functions);
    int module = lua_gettop(L);
    json_push_upvalues(L);
    lua_pushvalue(L, module + 1);
    lua_setfield(L, module, "null");
    luaL_setfuncs(L, functions, JSON_UPVALUE_COUNT);
    return 1;
}

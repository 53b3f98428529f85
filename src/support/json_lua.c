#include "json_lua.h"

#include <stdlib.h>
#include <string.h>

#include <lauxlib.h>

#include "json_nodes.h"

#define WORK_NAME "json.work"
#define LARGEST_KEPT_TEXT ((size_t)4 * 1024 * 1024)

static int work_close(lua_State *L)
{
    struct json_work *work = lua_touserdata(L, 1);
    json_nodes_free(work->nodes);
    free(work->scan.numbers);
    if (work->text.capacity > LARGEST_KEPT_TEXT) {
        bytes_free(&work->text);
    }
    work->text.length = 0;
    *work = (struct json_work){.text = work->text};
    return 0;
}

static int work_collect(lua_State *L)
{
    struct json_work *work = lua_touserdata(L, 1);
    bytes_free(&work->text);
    return work_close(L);
}

static struct json_work *push_new_work(lua_State *L)
{
    struct json_work *work = lua_newuserdatauv(L, sizeof *work, 0);
    *work = (struct json_work){0};
    luaL_setmetatable(L, WORK_NAME);
    return work;
}

/* Objects with finalizers are slow to collect, so one serves all conversions that do not overlap.
 */
struct json_work *json_push_work(lua_State *L)
{
    struct json_work *work = lua_touserdata(L, JSON_USUAL_WORK);
    if (work->in_use) {
        work = push_new_work(L);
    } else {
        lua_pushvalue(L, JSON_USUAL_WORK);
    }
    work->in_use = true;
    lua_toclose(L, -1);
    return work;
}

void json_push_literal(lua_State *L, const char *name, const char *text, size_t length)
{
    char *copy = lua_newuserdatauv(L, length + 1, 0);
    memcpy(copy, text, length);
    copy[length] = '\0';
    luaL_setmetatable(L, name);
}

static int literal_tostring(lua_State *L)
{
    const char *text = json_to_literal(L, 1);
    luaL_argexpected(L, text, 1, "JSON literal");
    lua_pushstring(L, text);
    return 1;
}

static int literal_equal(lua_State *L)
{
    const char *left = json_to_literal(L, 1);
    const char *right = json_to_literal(L, 2);
    lua_pushboolean(L, left && right && strcmp(left, right) == 0);
    return 1;
}

static const char *const literal_names[] = {JSON_NULL_NAME, JSON_BIGINT_NAME, NULL};

const char *json_to_literal(lua_State *L, int index)
{
    const char *text = NULL;
    for (const char *const *name = literal_names; *name && !text; name++) {
        text = luaL_testudata(L, index, *name);
    }
    return text;
}

static void push_mark(lua_State *L, const char *type)
{
    lua_createtable(L, 0, 2);
    lua_pushstring(L, type);
    lua_setfield(L, -2, "__jsontype");
}

void json_push_object_mark(lua_State *L, int ranks)
{
    push_mark(L, "object");
    if (ranks) {
        lua_pushvalue(L, ranks);
        lua_setfield(L, -2, "__jsonorder");
    }
}

bool json_is_array(lua_State *L, int index)
{
    bool is_array;
    if (luaL_getmetafield(L, index, "__jsontype") == LUA_TNIL) {
        is_array = lua_rawgeti(L, index, 1) != LUA_TNIL;
    } else {
        const char *type = lua_tostring(L, -1);
        is_array = type && strcmp(type, "array") == 0;
    }
    lua_pop(L, 1);
    return is_array;
}

void json_push_upvalues(lua_State *L)
{
    static const luaL_Reg literal_methods[] = {
        {"__tostring", literal_tostring},
        {"__eq", literal_equal},
        {NULL, NULL},
    };
    static const luaL_Reg work_methods[] = {
        {"__close", work_close},
        {"__gc", work_collect}, /* a coroutine that dies of an error closes nothing */
        {NULL, NULL},
    };
    for (const char *const *name = literal_names; *name; name++) {
        luaL_newmetatable(L, *name);
        luaL_setfuncs(L, literal_methods, 0);
        lua_pop(L, 1);
    }
    json_push_literal(L, JSON_NULL_NAME, "null", strlen("null"));
    push_mark(L, "array");
    push_mark(L, "array");
    luaL_newmetatable(L, WORK_NAME);
    luaL_setfuncs(L, work_methods, 0);
    lua_pop(L, 1);
    push_new_work(L);
}

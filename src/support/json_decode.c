/* JSON text to Lua values: the strict scan, then cJSON, then a walk that undoes the marks. */
#include <math.h>
#include <string.h>

#include <cjson/cJSON.h>
#include <lauxlib.h>

#include "json_lua.h"
#include "json_nodes.h"
#include "json_number.h"
#include "utf8.h"

struct decoder {
    lua_State *L;
    const char *text;          /* as given, with its numbers intact */
    const size_t *next_number; /* the walk meets numbers in the order of the text */
    bool has_marks;
    bool keep_order;
};

static void push_string(const struct decoder *d, const char *marked)
{
    if (!d->has_marks) {
        lua_pushlstring(d->L, marked, strlen(marked));
        return;
    }
    luaL_Buffer out;
    luaL_buffinit(d->L, &out);
    for (; *marked; marked++) {
        if (*marked == JSON_MARK_INVALID) {
            luaL_addstring(&out, UTF8_REPLACEMENT);
        } else if (*marked == JSON_MARK_NUL) {
            luaL_addchar(&out, '\0');
        } else if (*marked != JSON_MARK_PADDING) {
            luaL_addchar(&out, *marked);
        }
    }
    luaL_pushresult(&out);
}

static bool push_number(struct decoder *d)
{
    const char *text = d->text + *d->next_number;
    struct json_number number = json_read_number(text);
    if (number.kind == JSON_INTEGER) {
        lua_pushinteger(d->L, number.integer);
    } else if (number.kind == JSON_BIG_INTEGER) {
        json_push_literal(d->L, JSON_BIGINT_NAME, text, number.length);
    } else if (isfinite(number.real)) {
        lua_pushnumber(d->L, number.real);
    } else {
        return false;
    }
    d->next_number++;
    return true;
}

/* The push functions fail only at a number that no double holds. */
static bool push_value(struct decoder *d, const cJSON *node);

static bool push_array(struct decoder *d, const cJSON *array)
{
    lua_createtable(d->L, cJSON_GetArraySize(array), 0);
    lua_pushvalue(d->L, JSON_ARRAY_MARK);
    lua_setmetatable(d->L, -2);
    lua_Integer index = 0;
    for (const cJSON *item = array->child; item; item = item->next) {
        if (!push_value(d, item)) {
            return false;
        }
        lua_rawseti(d->L, -2, ++index);
    }
    return true;
}

static void mark_order(const struct decoder *d, const cJSON *object)
{
    lua_newtable(d->L);
    lua_Integer rank = 0;
    for (const cJSON *member = object->child; member; member = member->next) {
        push_string(d, member->string);
        lua_pushinteger(d->L, ++rank);
        lua_rawset(d->L, -3);
    }
    json_push_object_mark(d->L, lua_gettop(d->L));
    lua_setmetatable(d->L, -3);
    lua_pop(d->L, 1);
}

static bool push_object(struct decoder *d, const cJSON *object)
{
    lua_createtable(d->L, 0, cJSON_GetArraySize(object));
    for (const cJSON *member = object->child; member; member = member->next) {
        push_string(d, member->string);
        if (!push_value(d, member)) {
            return false;
        }
        lua_rawset(d->L, -3);
    }
    if (d->keep_order) {
        mark_order(d, object);
    }
    return true;
}

static bool push_value(struct decoder *d, const cJSON *node)
{
    if (node->child) {
        luaL_checkstack(d->L, LUA_MINSTACK, "decoding JSON");
    }
    switch (node->type) {
    case cJSON_Object:
        return push_object(d, node);
    case cJSON_Array:
        return push_array(d, node);
    case cJSON_Number:
        return push_number(d);
    case cJSON_String:
        push_string(d, node->valuestring);
        return true;
    case cJSON_NULL:
        lua_pushvalue(d->L, JSON_NULL);
        return true;
    default:
        lua_pushboolean(d->L, node->type == cJSON_True);
        return true;
    }
}

static int fail_at(lua_State *L, const char *text, size_t offset, const char *problem)
{
    struct json_position at = json_position(text, offset);
    luaL_pushfail(L);
    lua_pushfstring(L, "%s at line %I, column %I (byte %I)", problem, (lua_Integer)at.line,
                    (lua_Integer)at.column, (lua_Integer)offset + 1);
    return 2;
}

static int fail_as_too_large(lua_State *L, lua_Integer max_values)
{
    luaL_pushfail(L);
    lua_pushfstring(L, "it holds more than the limit of %I JSON values", max_values);
    lua_pushliteral(L, "too_large");
    return 3;
}

int json_decode(lua_State *L)
{
    size_t length;
    luaL_checktype(L, 1, LUA_TSTRING);
    const char *text = lua_tolstring(L, 1, &length);
    bool keep_order = lua_toboolean(L, 2);
    lua_Integer max_values = luaL_optinteger(L, 3, 0);

    struct json_work *work = json_push_work(L);
    work->scan.max_values = (size_t)max_values;
    if (!bytes_append(&work->text, text, length + 1)) {
        return luaL_error(L, "not enough memory");
    }
    if (!json_scan(&work->scan, work->text.data, length)) {
        if (max_values > 0 && work->scan.value_count > work->scan.max_values) {
            return fail_as_too_large(L, max_values);
        }
        return fail_at(L, text, work->scan.error_offset, work->scan.error);
    }
    const cJSON *tree = json_nodes_parse(&work->nodes, work->text.data, length + 1);
    if (!tree) {
        return luaL_error(L, "not enough memory");
    }

    struct decoder d = {L, text, work->scan.numbers, work->scan.has_marks, keep_order};
    if (!push_value(&d, tree)) {
        return fail_at(L, text, *d.next_number, "number too large for a double");
    }
    return 1;
}

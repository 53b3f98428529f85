/* Lua values to JSON text. It is written here, because cJSON's printer gets numbers and NUL wrong,
 * and would copy a long conversation three more times for each request. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include <lauxlib.h>

#include "json_lua.h"
#include "json_number.h"
#include "json_string.h"

/* Up to this, copying costs less than sending piece by piece. */
#define LONGEST_JOINED ((size_t)32 * 1024)

#define FEW_KEYS 12

/* Where a value sits: a chain up the C stack, for cycles and for error messages. */
struct place {
    const struct place *parent;
    const void *table; /* that holds the value; NULL at the top */
    const char *key;   /* NULL in an array */
    lua_Integer index;
    int depth;
};

struct output {
    struct bytes *text;
    int list; /* the index of a table for the pieces that come before `text`, or 0 for one piece */
    lua_Integer count;
};

struct key {
    const char *text;
    size_t length;
    lua_Integer rank;
    int slot; /* where the key is kept alive */
};

struct keys {
    struct key *sorted;
    int count;
    int slots; /* the index of a table of the keys, or 0 if they are few and lie on the stack */
    struct key few[FEW_KEYS];
};

static void add_path(luaL_Buffer *out, const struct place *place)
{
    if (!place->parent) {
        luaL_addstring(out, "value");
        return;
    }
    add_path(out, place->parent);
    if (place->key) {
        lua_pushfstring(out->L, ".%s", place->key);
    } else {
        lua_pushfstring(out->L, "[%I]", place->index);
    }
    luaL_addvalue(out);
}

static int refuse(lua_State *L, const struct place *place, const char *what)
{
    luaL_Buffer path;
    luaL_buffinit(L, &path);
    add_path(&path, place);
    luaL_pushresult(&path);
    return luaL_error(L, "cannot encode %s as JSON (at %s)", what, lua_tostring(L, -1));
}

static int compare_keys(const void *left, const void *right)
{
    const struct key *a = left;
    const struct key *b = right;
    if (a->rank != b->rank) {
        return a->rank < b->rank ? -1 : 1;
    }
    int order = memcmp(a->text, b->text, a->length < b->length ? a->length : b->length);
    return order ? order : (a->length > b->length) - (a->length < b->length);
}

static int count_keys(lua_State *L, int table)
{
    int count = 0;
    for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1)) {
        count++;
    }
    return count;
}

/* The rank of the key on top of the stack. */
static lua_Integer rank_of(lua_State *L, int ranks)
{
    lua_pushvalue(L, -1);
    lua_Integer rank = lua_rawget(L, ranks) == LUA_TNUMBER ? lua_tointeger(L, -1) : LUA_MAXINTEGER;
    lua_pop(L, 1);
    return rank;
}

/* Notes at most `capacity` keys, and returns whether that was all of them. */
static bool gather_keys(lua_State *L, int object, const struct place *place, struct keys *keys,
                        int capacity)
{
    int ranks = luaL_getmetafield(L, object, "__jsonorder") == LUA_TTABLE ? lua_gettop(L) : 0;
    for (lua_pushnil(L); lua_next(L, object);) {
        lua_pop(L, 1);
        if (lua_type(L, -1) != LUA_TSTRING) {
            refuse(L, place, "an object with a key that is not a string");
        }
        if (keys->count == capacity) {
            return false;
        }
        struct key *key = &keys->sorted[keys->count++];
        key->text = lua_tolstring(L, -1, &key->length);
        key->rank = ranks ? rank_of(L, ranks) : 0;
        key->slot = keys->slots ? keys->count : lua_gettop(L);
        lua_pushvalue(L, -1);
        if (keys->slots) {
            lua_rawseti(L, keys->slots, key->slot);
        }
    }
    return true;
}

static void sort_few(struct key *keys, int count)
{
    for (int i = 1; i < count; i++) {
        struct key moving = keys[i];
        int place = i;
        for (; place > 0 && compare_keys(&moving, &keys[place - 1]) < 0; place--) {
            keys[place] = keys[place - 1];
        }
        keys[place] = moving;
    }
}

/* Sorts an object's keys, and leaves values on the stack that keep them alive. */
static void sort_keys(lua_State *L, int object, const struct place *place, struct keys *keys)
{
    luaL_checkstack(L, FEW_KEYS + LUA_MINSTACK, "encoding JSON");
    keys->sorted = keys->few;
    keys->count = keys->slots = 0;
    if (gather_keys(L, object, place, keys, FEW_KEYS)) {
        sort_few(keys->sorted, keys->count);
        return;
    }
    int capacity = count_keys(L, object);
    keys->sorted = lua_newuserdatauv(L, (size_t)capacity * sizeof(struct key), 0);
    keys->count = 0;
    lua_createtable(L, capacity, 0);
    keys->slots = lua_gettop(L);
    gather_keys(L, object, place, keys, capacity);
    qsort(keys->sorted, (size_t)keys->count, sizeof(struct key), compare_keys);
}

static void push_key(lua_State *L, const struct keys *keys, const struct key *key)
{
    if (keys->slots) {
        lua_rawgeti(L, keys->slots, key->slot);
    } else {
        lua_pushvalue(L, key->slot);
    }
}

int json_keys(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TTABLE);
    struct keys keys;
    sort_keys(L, 1, &(struct place){0}, &keys);
    lua_createtable(L, keys.count, 0);
    for (int i = 0; i < keys.count; i++) {
        push_key(L, &keys, &keys.sorted[i]);
        lua_rawseti(L, -2, i + 1);
    }
    return 1;
}

static void check_memory(lua_State *L, bool was_enough)
{
    if (!was_enough) {
        luaL_error(L, "not enough memory");
    }
}

static inline void add_text(lua_State *L, struct output *out, const char *text)
{
    check_memory(L, bytes_append(out->text, text, strlen(text)));
}

/* Encodes the value on top of the stack, and may leave more values above it. */
static void add_value(lua_State *L, struct output *out, const struct place *place);

static void add_items(lua_State *L, struct output *out, int array, struct place *inner)
{
    int count = count_keys(L, array);
    add_text(L, out, "[");
    for (inner->index = 1; inner->index <= count; inner->index++) {
        if (lua_rawgeti(L, array, inner->index) == LUA_TNIL) {
            refuse(L, inner->parent, "an array with gaps or named keys");
        }
        if (inner->index > 1) {
            add_text(L, out, ",");
        }
        add_value(L, out, inner);
        lua_settop(L, array);
    }
    add_text(L, out, "]");
}

static void add_members(lua_State *L, struct output *out, int object, struct place *inner)
{
    struct keys keys;
    sort_keys(L, object, inner->parent, &keys);
    int top = lua_gettop(L);
    add_text(L, out, "{");
    for (const struct key *key = keys.sorted; key < keys.sorted + keys.count; key++) {
        if (key > keys.sorted) {
            add_text(L, out, ",");
        }
        inner->key = key->text;
        check_memory(L, json_append_string(out->text, key->text, key->length));
        add_text(L, out, ":");
        push_key(L, &keys, key);
        lua_rawget(L, object);
        add_value(L, out, inner);
        lua_settop(L, top);
    }
    add_text(L, out, "}");
}

static void end_piece(lua_State *L, struct output *out)
{
    if (out->text->length > 0) {
        lua_pushlstring(L, out->text->data, out->text->length);
        lua_rawseti(L, out->list, ++out->count);
        out->text->length = 0;
    }
}

/* Adds the string on top of the stack as it is, and pops it. */
static void add_verbatim(lua_State *L, struct output *out)
{
    size_t length;
    const char *text = luaL_checklstring(L, -1, &length);
    check_memory(L, bytes_append(out->text, text, length));
    lua_pop(L, 1);
}

static bool is_long(lua_State *L, int pieces)
{
    size_t length = 0;
    for (lua_Integer i = luaL_len(L, pieces); i > 0 && length <= LONGEST_JOINED; i--) {
        lua_rawgeti(L, pieces, i);
        length += lua_rawlen(L, -1);
        lua_pop(L, 1);
    }
    return length > LONGEST_JOINED;
}

/* Adds the list of strings on top of the stack, and pops it. */
static void add_pieces(lua_State *L, struct output *out)
{
    int pieces = lua_gettop(L);
    bool shares = out->list && is_long(L, pieces);
    if (shares) {
        end_piece(L, out);
    }
    for (lua_Integer index = 1; lua_rawgeti(L, pieces, index) != LUA_TNIL; index++) {
        if (shares) {
            lua_rawseti(L, out->list, ++out->count);
        } else {
            add_verbatim(L, out);
        }
    }
    lua_settop(L, pieces - 1);
}

static void add_raw(lua_State *L, struct output *out, int raw)
{
    for (lua_Integer index = 1; lua_rawgeti(L, raw, index) != LUA_TNIL; index++) {
        (lua_istable(L, -1) ? add_pieces : add_verbatim)(L, out);
    }
}

static void add_table(lua_State *L, struct output *out, const struct place *place)
{
    int table = lua_gettop(L);
    struct place inner = {place, lua_topointer(L, table), .depth = place->depth + 1};
    luaL_checkstack(L, LUA_MINSTACK, "encoding JSON");
    for (const struct place *outer = place; outer; outer = outer->parent) {
        if (outer->table == inner.table) {
            refuse(L, place, "a cycle");
        }
    }
    if (inner.depth > JSON_MAX_DEPTH) {
        luaL_error(L, "cannot encode tables nested deeper than %d levels as JSON", JSON_MAX_DEPTH);
    }
    bool is_raw = lua_getmetatable(L, table) && lua_rawequal(L, -1, JSON_RAW_MARK);
    lua_settop(L, table);
    if (is_raw) {
        add_raw(L, out, table);
    } else if (json_is_array(L, table)) {
        add_items(L, out, table, &inner);
    } else {
        add_members(L, out, table, &inner);
    }
}

static void add_number(lua_State *L, struct output *out, const struct place *place)
{
    char text[JSON_NUMBER_SIZE];
    double number = lua_tonumber(L, -1);
    if (lua_isinteger(L, -1)) {
        json_write_integer(text, lua_tointeger(L, -1));
    } else if (isfinite(number)) {
        json_write_float(text, number);
    } else {
        refuse(L, place, isnan(number) ? "NaN" : "infinity");
        return;
    }
    add_text(L, out, text);
}

static void add_string(lua_State *L, struct output *out)
{
    size_t length;
    const char *text = lua_tolstring(L, -1, &length);
    check_memory(L, json_append_string(out->text, text, length));
}

static void add_literal(lua_State *L, struct output *out, const struct place *place)
{
    const char *text = lua_isnil(L, -1) ? "null" : json_to_literal(L, -1);
    if (text) {
        add_text(L, out, text);
    } else {
        refuse(L, place, lua_pushfstring(L, "a %s", luaL_typename(L, -1)));
    }
}

static void add_value(lua_State *L, struct output *out, const struct place *place)
{
    switch (lua_type(L, -1)) {
    case LUA_TTABLE:
        add_table(L, out, place);
        break;
    case LUA_TSTRING:
        add_string(L, out);
        break;
    case LUA_TNUMBER:
        add_number(L, out, place);
        break;
    case LUA_TBOOLEAN:
        add_text(L, out, lua_toboolean(L, -1) ? "true" : "false");
        break;
    default:
        add_literal(L, out, place);
    }
}

static void add_line_break(luaL_Buffer *out, int depth)
{
    luaL_addchar(out, '\n');
    for (int i = 0; i < depth; i++) {
        luaL_addstring(out, "  ");
    }
}

/* Copies the string that opens at `at`, and returns its closing quote. */
static const char *add_quoted(luaL_Buffer *out, const char *at)
{
    const char *last = at + 1;
    while (last[0] != '"' && last[0] && last[1]) {
        last += last[0] == '\\' ? 2 : 1;
    }
    last -= *last == '\0'; /* spliced text is not checked, and may leave a string open */
    luaL_addlstring(out, at, (size_t)(last - at) + 1);
    return last;
}

/* A pass of its own, so that spliced text is laid out too. */
static void push_indented(lua_State *L, const char *compact)
{
    luaL_Buffer out;
    luaL_buffinit(L, &out);
    int depth = 0;
    for (const char *at = compact; *at; at++) {
        bool opens = *at == '{' || *at == '[';
        if (*at == '"') {
            at = add_quoted(&out, at);
        } else if (opens && (at[1] == '}' || at[1] == ']')) {
            luaL_addlstring(&out, at++, 2);
        } else if (opens || *at == ',') {
            luaL_addchar(&out, *at);
            add_line_break(&out, depth += opens);
        } else if (*at == '}' || *at == ']') {
            add_line_break(&out, --depth);
            luaL_addchar(&out, *at);
        } else if (*at == ':') {
            luaL_addstring(&out, ": ");
        } else {
            luaL_addchar(&out, *at);
        }
    }
    luaL_pushresult(&out);
}

int json_encode(lua_State *L)
{
    luaL_checkany(L, 1);
    bool indent = lua_toboolean(L, 2);

    struct json_work *work = json_push_work(L);
    lua_pushvalue(L, 1);
    add_value(L, &(struct output){.text = &work->text}, &(struct place){0});
    lua_pushlstring(L, work->text.data, work->text.length);
    if (indent) {
        push_indented(L, lua_tostring(L, -1));
    }
    return 1;
}

int json_encode_pieces(lua_State *L)
{
    lua_settop(L, 1);
    lua_newtable(L);
    struct output out = {.text = &json_push_work(L)->text, .list = 2};
    lua_pushvalue(L, 1);
    add_value(L, &out, &(struct place){0});
    end_piece(L, &out);
    lua_pushvalue(L, out.list);
    return 1;
}

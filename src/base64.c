/* moonpool.sys.base64: the standard alphabet, with padding. */
#include <lauxlib.h>
#include <nettle/base64.h>

static int encode(lua_State *L)
{
    size_t length;
    const uint8_t *bytes = (const uint8_t *)luaL_checklstring(L, 1, &length);
    size_t size = BASE64_ENCODE_RAW_LENGTH(length);
    luaL_Buffer out;
    base64_encode_raw(luaL_buffinitsize(L, &out, size), length, bytes);
    luaL_pushresultsize(&out, size);
    return 1;
}

static int decode(lua_State *L)
{
    size_t length;
    const char *text = luaL_checklstring(L, 1, &length);
    size_t size = BASE64_DECODE_LENGTH(length);
    luaL_Buffer out;
    uint8_t *bytes = (uint8_t *)luaL_buffinitsize(L, &out, size);
    struct base64_decode_ctx state;
    base64_decode_init(&state);
    if (base64_decode_update(&state, &size, bytes, length, text) && base64_decode_final(&state))
        luaL_pushresultsize(&out, size);
    else
        lua_pushnil(L);
    return 1;
}

int open_base64(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"encode", encode},
        {"decode", decode},
        {NULL, NULL},
    };
    luaL_newlib(L, functions);
    return 1;
}

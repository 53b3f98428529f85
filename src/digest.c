/* moonpool.sys.digest: SHA-256, in hex. */
#include "support/bind.h"

#include <nettle/base16.h>
#include <nettle/sha2.h>

#define HASHER "moonpool.hasher"

static void absorb(lua_State *L, struct sha256_ctx *state, int index)
{
    size_t length;
    const char *data = luaL_checklstring(L, index, &length);
    sha256_update(state, length, (const uint8_t *)data);
}

static int push_digest(lua_State *L, struct sha256_ctx *state)
{
    uint8_t digest[SHA256_DIGEST_SIZE];
    char hex[BASE16_ENCODE_LENGTH(SHA256_DIGEST_SIZE)];
    sha256_digest(state, sizeof digest, digest);
    base16_encode_update(hex, sizeof digest, digest);
    lua_pushlstring(L, hex, sizeof hex);
    return 1;
}

static int digest_sha256(lua_State *L)
{
    struct sha256_ctx state;
    sha256_init(&state);
    absorb(L, &state, 1);
    return push_digest(L, &state);
}

static int digest_hasher(lua_State *L)
{
    sha256_init(bind_new(L, HASHER, sizeof(struct sha256_ctx), 0));
    return 1;
}

static int hasher_update(lua_State *L)
{
    absorb(L, luaL_checkudata(L, 1, HASHER), 2);
    return 0;
}

static int hasher_finish(lua_State *L)
{
    return push_digest(L, luaL_checkudata(L, 1, HASHER));
}

int open_digest(lua_State *L)
{
    static const luaL_Reg methods[] = {
        {"update", hasher_update},
        {"finish", hasher_finish},
        {NULL, NULL},
    };
    static const luaL_Reg functions[] = {
        {"sha256", digest_sha256},
        {"hasher", digest_hasher},
        {NULL, NULL},
    };
    luaL_newmetatable(L, HASHER);
    luaL_newlib(L, methods);
    lua_setfield(L, -2, "__index");
    luaL_newlib(L, functions);
    return 1;
}

/* moonpool.sys.text: what has to look at every byte of a text. */
#include "support/utf8.h"

#include <lauxlib.h>
#include <stdio.h>

static unsigned long decode(const char *text, size_t length)
{
    const unsigned char *bytes = (const unsigned char *)text;
    unsigned long code = length == 1 ? bytes[0] : bytes[0] & (0x7FU >> length);
    for (size_t i = 1; i < length; i++)
        code = code << 6 | (bytes[i] & 0x3FU);
    return code;
}

/* A terminal obeys these, or shows the text around them in another order. */
static bool is_unprintable(unsigned long code)
{
    return (code < ' ' && code != '\n' && code != '\t') || (code >= 0x7F && code <= 0x9F) ||
           (code >= 0x202A && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
}

static const char *skip_printable(const char *at, const char *end)
{
    while (at < end) {
        if (*at >= ' ' && *at <= '~') {
            at++;
            continue;
        }
        struct utf8_sequence next = utf8_next(at, (size_t)(end - at));
        if (!next.valid || is_unprintable(decode(at, next.length)))
            break;
        at += next.length;
    }
    return at;
}

/* Adds what is shown in place of the character at `at`, and returns where the next one starts. */
static const char *add_stand_in(luaL_Buffer *out, const char *at, const char *end)
{
    struct utf8_sequence next = utf8_next(at, (size_t)(end - at));
    if (!next.valid) {
        luaL_addstring(out, UTF8_REPLACEMENT);
    } else if (at[0] != '\r' || at[1] != '\n') {
        char spelt[sizeof "\\u10ffff"];
        unsigned long code = decode(at, next.length);
        snprintf(spelt, sizeof spelt, code < 0x80 ? "\\x%02lx" : "\\u%04lx", code);
        luaL_addstring(out, spelt);
    }
    return at + next.length;
}

static int text_printable(lua_State *L)
{
    size_t length;
    const char *at = luaL_checklstring(L, 1, &length);
    const char *end = at + length;
    const char *stop = skip_printable(at, end);
    lua_settop(L, 1);
    if (stop == end)
        return 1;

    luaL_Buffer out;
    luaL_buffinit(L, &out);
    for (; stop < end; stop = skip_printable(at, end)) {
        luaL_addlstring(&out, at, (size_t)(stop - at));
        at = add_stand_in(&out, stop, end);
    }
    luaL_addlstring(&out, at, (size_t)(end - at));
    luaL_pushresult(&out);
    return 1;
}

int open_text(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"printable", text_printable},
        {NULL, NULL},
    };
    luaL_newlib(L, functions);
    return 1;
}

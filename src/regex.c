/* moonpool.sys.regex: regular expressions on PCRE2, in bounded time and memory. */
#include "support/bind.h"

#include <stdbool.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

enum {
    BASE_WORK = 10 * 1000 * 1000,
    WORK_PER_BYTE = 50,
    HEAP_KIB = 8 * 1024,
    DFA_WORKSPACE = 1000, /* ints */
};

/* PCRE2's own match limit starts afresh at each starting position, and does not count the
 * characters that a repeat runs over. So a callout before every item of the pattern counts both. */
struct meter {
    size_t work, limit, position;
};

static int count_work(pcre2_callout_block *block, void *data)
{
    struct meter *meter = data;
    size_t position = block->current_position;
    meter->work += 1 + (position > meter->position ? position - meter->position : 0);
    meter->position = position;
    return meter->work > meter->limit ? PCRE2_ERROR_CALLOUT : 0;
}

static bool is_verdict(int result)
{
    bool is_bad_utf8 = result <= PCRE2_ERROR_UTF8_ERR1 && result >= PCRE2_ERROR_UTF8_ERR21;
    return result >= 0 || result == PCRE2_ERROR_NOMATCH || is_bad_utf8;
}

/* Backtracking knows every construct, but needs memory for each repeat of a group and can take
 * exponential time. Where it gives up, the matcher that follows all paths at once has a turn. */
static int search(const pcre2_code *code, PCRE2_SPTR subject, size_t length, struct meter *meter)
{
    int result = PCRE2_ERROR_NOMEMORY;
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    pcre2_match_context *context = pcre2_match_context_create(NULL);
    if (match && context) {
        size_t allowance = BASE_WORK + (WORK_PER_BYTE * length);
        pcre2_set_heap_limit(context, HEAP_KIB);
        pcre2_set_callout(context, count_work, meter);
        meter->limit = allowance;
        result = pcre2_match(code, subject, length, 0, 0, match, context);
        if (!is_verdict(result)) {
            int workspace[DFA_WORKSPACE];
            meter->limit = meter->work + allowance;
            result = pcre2_dfa_match(code, subject, length, 0, PCRE2_DFA_SHORTEST, match, context,
                                     workspace, DFA_WORKSPACE);
        }
    }
    pcre2_match_context_free(context);
    pcre2_match_data_free(match);
    return result;
}

/* As in ECMAScript: \uXXXX and \u{X} are escapes, and $ does not match before a final newline. */
static pcre2_code *compile(PCRE2_SPTR pattern, size_t length, int *error)
{
    pcre2_compile_context *context = pcre2_compile_context_create(NULL);
    if (!context) {
        *error = PCRE2_ERROR_NOMEMORY;
        return NULL;
    }
    pcre2_set_compile_extra_options(context, PCRE2_EXTRA_ALT_BSUX);
    size_t position;
    uint32_t flags = PCRE2_UTF | PCRE2_DOLLAR_ENDONLY | PCRE2_AUTO_CALLOUT;
    pcre2_code *code = pcre2_compile(pattern, length, flags, error, &position, context);
    pcre2_compile_context_free(context);
    return code;
}

/* No Lua call is made while anything is allocated, so an error cannot leak it. */
static int regex_matches(lua_State *L)
{
    size_t pattern_length, subject_length;
    PCRE2_SPTR pattern = (PCRE2_SPTR)luaL_checklstring(L, 1, &pattern_length);
    PCRE2_SPTR subject = (PCRE2_SPTR)luaL_checklstring(L, 2, &subject_length);

    int error;
    pcre2_code *code = compile(pattern, pattern_length, &error);
    if (!code) {
        PCRE2_UCHAR message[256];
        pcre2_get_error_message(error, message, sizeof message);
        lua_pushnil(L);
        lua_pushstring(L, (const char *)message);
        return 2;
    }

    struct meter meter = {0};
    int result = search(code, subject, subject_length, &meter);
    pcre2_code_free(code);
    if (!is_verdict(result)) {
        lua_pushnil(L);
        lua_pushliteral(L, "it takes too much work");
        return 2;
    }
    lua_pushboolean(L, result >= 0);
    lua_pushnil(L);
    lua_pushinteger(L, (lua_Integer)meter.work);
    return 3;
}

int open_regex(lua_State *L)
{
    static const luaL_Reg functions[] = {{"matches", regex_matches}, {NULL, NULL}};
    luaL_newlib(L, functions);
    return 1;
}

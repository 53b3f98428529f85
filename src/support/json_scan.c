#include "json_scan.h"

#include <stdlib.h>
#include <string.h>

#include "json_string.h"
#include "utf8.h"

#define UNICODE_ESCAPE_LENGTH 6

/* The NUL at `end` matches no rule, so looking ahead needs no bounds checks. */
struct scanner {
    struct json_scan *result;
    char *start, *at, *end;
    size_t number_capacity;
};

static bool fail(struct scanner *s, const char *error)
{
    s->result->error = s->at == s->end ? "unexpected end of text" : error;
    s->result->error_offset = (size_t)(s->at - s->start);
    return false;
}

static void skip_space(struct scanner *s)
{
    while (*s->at == ' ' || *s->at == '\n' || *s->at == '\r' || *s->at == '\t') {
        s->at++;
    }
}

static bool skip_char(struct scanner *s, char wanted)
{
    bool found = *s->at == wanted;
    s->at += found;
    return found;
}

static bool skip_word(struct scanner *s, const char *word)
{
    size_t length = strlen(word);
    bool found = strncmp(s->at, word, length) == 0;
    s->at += found ? length : 0;
    return found;
}

static bool skip_digits(struct scanner *s)
{
    const char *first = s->at;
    while (*s->at >= '0' && *s->at <= '9') {
        s->at++;
    }
    return s->at > first;
}

static void replace_with_mark(struct scanner *s, char mark, size_t length)
{
    memset(s->at, JSON_MARK_PADDING, length);
    *s->at = mark;
    s->at += length;
    s->result->has_marks = true;
}

/* The code unit of the \uXXXX at `text`, or -1. */
static long code_unit(const char *text)
{
    if (text[0] != '\\' || text[1] != 'u') {
        return -1;
    }
    long unit = 0;
    for (int i = 2; i < UNICODE_ESCAPE_LENGTH; i++) {
        int lower = text[i] | 0x20;
        if (text[i] >= '0' && text[i] <= '9') {
            unit = unit * 16 + (text[i] - '0');
        } else if (lower >= 'a' && lower <= 'f') {
            unit = unit * 16 + (lower - 'a' + 10);
        } else {
            return -1;
        }
    }
    return unit;
}

static bool is_high_surrogate(long unit)
{
    return unit >= 0xD800 && unit <= 0xDBFF;
}

static bool is_low_surrogate(long unit)
{
    return unit >= 0xDC00 && unit <= 0xDFFF;
}

static bool scan_escape(struct scanner *s)
{
    char kind = s->at[1];
    if (kind != 'u') {
        s->at++;
        bool known = kind != '\0' && strchr("\"\\/bfnrt", kind) && skip_char(s, kind);
        return known || fail(s, "unknown escape in a string");
    }
    long unit = code_unit(s->at);
    if (unit < 0) {
        return fail(s, "\\u needs four hexadecimal digits");
    }
    if (unit == 0) {
        replace_with_mark(s, JSON_MARK_NUL, UNICODE_ESCAPE_LENGTH);
    } else if (!is_high_surrogate(unit) && !is_low_surrogate(unit)) {
        s->at += UNICODE_ESCAPE_LENGTH;
    } else if (is_high_surrogate(unit) &&
               is_low_surrogate(code_unit(s->at + UNICODE_ESCAPE_LENGTH))) {
        s->at += UNICODE_ESCAPE_LENGTH + UNICODE_ESCAPE_LENGTH;
    } else {
        replace_with_mark(s, JSON_MARK_INVALID, UNICODE_ESCAPE_LENGTH);
    }
    return true;
}

/* Starts after the opening quote. */
static bool scan_string(struct scanner *s)
{
    for (;;) {
        s->at += json_plain_prefix(s->at, (size_t)(s->end - s->at));
        const char *at = s->at;
        if (skip_char(s, '"')) {
            return true;
        }
        if ((unsigned char)*at < 0x20) {
            return fail(s, "unescaped control character in a string");
        }
        if (*at == '\\') {
            if (!scan_escape(s)) {
                return false;
            }
            continue;
        }
        struct utf8_sequence next = utf8_next(at, (size_t)(s->end - at));
        if (next.valid) {
            s->at += next.length;
        } else {
            replace_with_mark(s, JSON_MARK_INVALID, next.length);
        }
    }
}

static bool note_number(struct scanner *s, size_t offset)
{
    struct json_scan *result = s->result;
    if (result->number_count == s->number_capacity) {
        s->number_capacity = s->number_capacity ? s->number_capacity * 2 : 16;
        size_t *grown = reallocarray(result->numbers, s->number_capacity, sizeof *grown);
        if (!grown) {
            return fail(s, "not enough memory");
        }
        result->numbers = grown;
    }
    result->numbers[result->number_count++] = offset;
    return true;
}

static bool scan_number(struct scanner *s)
{
    char *first = s->at;
    skip_char(s, '-');
    if (!skip_char(s, '0') && !skip_digits(s)) {
        return fail(s, s->at == first ? "expected a value" : "expected a digit");
    }
    if (skip_char(s, '.') && !skip_digits(s)) {
        return fail(s, "expected a digit");
    }
    if (skip_char(s, 'e') || skip_char(s, 'E')) {
        if (!skip_char(s, '+')) {
            skip_char(s, '-');
        }
        if (!skip_digits(s)) {
            return fail(s, "expected a digit");
        }
    }
    memset(first, ' ', (size_t)(s->at - first));
    *first = '0';
    return note_number(s, (size_t)(first - s->start));
}

static bool scan_key(struct scanner *s)
{
    skip_space(s);
    if (!skip_char(s, '"')) {
        return fail(s, "expected a key in double quotes");
    }
    if (!scan_string(s)) {
        return false;
    }
    skip_space(s);
    return skip_char(s, ':') || fail(s, "expected ':'");
}

static bool scan_value(struct scanner *s, int depth);

static bool scan_container(struct scanner *s, int depth)
{
    if (depth > JSON_MAX_DEPTH) {
        return fail(s, "nested deeper than 512 levels");
    }
    bool is_object = *s->at++ == '{';
    char closer = is_object ? '}' : ']';
    skip_space(s);
    if (skip_char(s, closer)) {
        return true;
    }
    do {
        if ((is_object && !scan_key(s)) || !scan_value(s, depth)) {
            return false;
        }
        skip_space(s);
    } while (skip_char(s, ','));
    return skip_char(s, closer) ||
           fail(s, is_object ? "expected ',' or '}'" : "expected ',' or ']'");
}

static bool scan_value(struct scanner *s, int depth)
{
    skip_space(s);
    if (++s->result->value_count > s->result->max_values && s->result->max_values > 0) {
        return fail(s, "too many values");
    }
    switch (*s->at) {
    case '{':
    case '[':
        return scan_container(s, depth + 1);
    case '"':
        s->at++;
        return scan_string(s);
    case 't':
    case 'f':
    case 'n':
        return skip_word(s, "true") || skip_word(s, "false") || skip_word(s, "null") ||
               fail(s, "expected a value");
    default:
        return scan_number(s);
    }
}

bool json_scan(struct json_scan *scan, char *text, size_t length)
{
    struct scanner s = {.result = scan, .start = text, .at = text, .end = text + length};
    if (skip_word(&s, UTF8_BOM)) {
        memset(text, ' ', sizeof UTF8_BOM - 1);
    }
    if (!scan_value(&s, 0)) {
        return false;
    }
    skip_space(&s);
    return s.at == s.end || fail(&s, "unexpected text after the value");
}

struct json_position json_position(const char *text, size_t offset)
{
    struct json_position position = {1, 1};
    size_t bom = sizeof UTF8_BOM - 1;
    size_t at = offset >= bom && memcmp(text, UTF8_BOM, bom) == 0 ? bom : 0;
    for (; at < offset; at += utf8_next(text + at, offset - at).length) {
        position.line += text[at] == '\n';
        position.column = text[at] == '\n' ? 1 : position.column + 1;
    }
    return position;
}

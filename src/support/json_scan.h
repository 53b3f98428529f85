/* The strict pass that runs before cJSON sees a text.
 *
 * cJSON accepts some invalid JSON, holds numbers as doubles and cuts strings at NUL. This pass
 * checks the grammar of RFC 8259 and rewrites the text in place, without changing its length:
 * each number becomes 0 and its offset is noted, and what cJSON would damage in a string becomes
 * a mark. The marks are bytes that valid UTF-8 never holds, so they cannot be forged. */
#ifndef MOONPOOL_JSON_SCAN_H
#define MOONPOOL_JSON_SCAN_H

#include <stdbool.h>
#include <stddef.h>

#define JSON_MAX_DEPTH 512

#define JSON_MARK_NUL '\xFF'
#define JSON_MARK_INVALID '\xFE' /* stands for U+FFFD */
#define JSON_MARK_PADDING '\xFD' /* stands for nothing */

struct json_scan {
    size_t max_values; /* the caller's limit; 0 for none */
    size_t value_count;
    size_t *numbers; /* the offset of each number, in order; the caller frees it */
    size_t number_count;
    bool has_marks;
    const char *error; /* a static string */
    size_t error_offset;
};

struct json_position {
    size_t line, column; /* from 1; columns count characters */
};

/* `text[length]` must be NUL, and `scan` zeroed but for its limit. */
bool json_scan(struct json_scan *scan, char *text, size_t length);

struct json_position json_position(const char *text, size_t offset);

#endif

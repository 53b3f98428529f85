/* Lines of text to the host. Every failed step is fatal, and is named in one. */
#pragma once

#include <stddef.h>
#include <stdnoreturn.h>

#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Chooses the descriptor that this process reports on. */
void report_to(int fd);
PRINTF_LIKE(1) void report(const char *format, ...);

/* Reports "error cannot STEP: REASON", with the reason from errno unless that is 0, and exits. */
PRINTF_LIKE(1) noreturn void fail(const char *step, ...);

/* Returns `result`, or fails if it is negative. */
PRINTF_LIKE(2) int must(long result, const char *step, ...);

/* Like `must`, for a step that may rightly come to nothing, as when a file has gone: it fails only
 * for a reason that may pass, such as a shortage, and otherwise returns the negative `result`. */
PRINTF_LIKE(2) int attempt(long result, const char *step, ...);

/* Like `must`, for a step that a restricted host forbids. Unless the reason may pass, the line
 * starts with "unsupported", which lets the host look for another isolation. */
int host_must(long result, const char *step);

/* Has `fail` and its kin call `clean_up` before they exit. */
void before_failing(void (*clean_up)(void));

/* Zeroed memory, or failure. */
void *allocate(size_t count, size_t size);

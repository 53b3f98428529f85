#include "report.h"

#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static int report_fd = -1;
static void (*last_act)(void);

void before_failing(void (*clean_up)(void))
{
    last_act = clean_up;
}

void report_to(int fd)
{
    report_fd = fd;
}

void report(const char *format, ...)
{
    char line[2 * PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);

    /* A file name must not be able to forge a second line. */
    size_t length = strlen(line);
    for (char *newline = line; (newline = strchr(newline, '\n'));)
        *newline = '?';
    line[length] = '\n';
    send(report_fd, line, length + 1, MSG_NOSIGNAL);
}

static noreturn void give_up(const char *kind, const char *step, int error)
{
    report("%s cannot %s%s%s", kind, step, error ? ": " : "", error ? strerror(error) : "");
    if (last_act)
        last_act();
    _exit(EXIT_FAILURE);
}

__attribute__((format(printf, 1, 0))) static noreturn void fail_with(const char *format,
                                                                     va_list arguments)
{
    int error = errno;
    char step[PATH_MAX];
    vsnprintf(step, sizeof step, format, arguments);
    give_up("error", step, error);
}

void fail(const char *step, ...)
{
    va_list arguments;
    va_start(arguments, step);
    fail_with(step, arguments);
}

int must(long result, const char *step, ...)
{
    if (result >= 0)
        return (int)result;
    va_list arguments;
    va_start(arguments, step);
    fail_with(step, arguments);
}

/* As in sandbox/shortage.lua. ENOSPC is left to the host, which can tell a limit of 0 namespaces
 * from one that has been reached. */
static bool may_pass(int error)
{
    return error == EMFILE || error == ENFILE || error == ENOMEM || error == ENOBUFS ||
           error == EAGAIN || error == EINTR || error == ETIMEDOUT || error == EIO;
}

int attempt(long result, const char *step, ...)
{
    if (result >= 0 || !may_pass(errno))
        return (int)result;
    va_list arguments;
    va_start(arguments, step);
    fail_with(step, arguments);
}

int host_must(long result, const char *step)
{
    if (result < 0)
        give_up(may_pass(errno) ? "error" : "unsupported", step, errno);
    return (int)result;
}

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count, size);
    if (!memory)
        fail("allocate memory");
    return memory;
}

#pragma once

#include <stdnoreturn.h>

enum command_fd {
    COMMAND_STDIN,
    COMMAND_STDOUT,
    COMMAND_STDERR,
    COMMAND_REQUEST,
    COMMAND_CHANNEL,
    COMMAND_FD_COUNT,
};

/* Waits for a request and becomes what it asks for. The process exists before the request does,
 * which takes the fork off the path of a prepared call. A request holds either
 *
 *   arg ..., env ..., cwd   a program to run
 *   read or write           a file to copy, as transfer.h describes */
noreturn void command_main(const int fds[COMMAND_FD_COUNT], int landlock_rules);

#include "command.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "landlock.h"
#include "message.h"
#include "report.h"
#include "system.h"
#include "transfer.h"

enum { CANNOT_RUN = 126, NOT_FOUND = 127 }; /* as a shell has it */

static noreturn void run_program(const struct message *request)
{
    const struct record *cwd = message_find(request, "cwd");
    char **arguments = message_values(request, "arg");
    errno = EINVAL;
    if (!cwd || !arguments[0])
        fail("run an empty command");
    must(chdir(cwd->value), "enter %s", cwd->value);
    environ = message_values(request, "env");
    execvp(arguments[0], arguments);

    int error = errno;
    if (error == E2BIG)
        fail("pass that much as arguments or variables (128 KiB each at most); use stdin");
    dprintf(STDERR_FILENO, "%s: %s\n", arguments[0],
            error == ENOENT ? "command not found" : strerror(error));
    _exit(error == ENOENT ? NOT_FOUND : CANNOT_RUN);
}

void command_main(const int fds[COMMAND_FD_COUNT], int landlock_rules)
{
    must(setsid(), "start a session");
    if (landlock_rules >= 0)
        landlock_enforce(landlock_rules);
    for (int fd = COMMAND_STDIN; fd <= COMMAND_STDERR; fd++)
        must(dup2(fds[fd], fd), "connect the standard streams");
    unblock_signals();

    struct message request;
    if (!message_read(fds[COMMAND_REQUEST], &request))
        _exit(EXIT_FAILURE);
    if (record_is(request.records, "read") || record_is(request.records, "write"))
        transfer_main(&request);
    run_program(&request);
}

#include "backstop.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "system.h"

enum { PATIENCE_WITH_HOST_MS = 600000 };

void backstop_extend(struct backstop *backstop, uint64_t seconds)
{
    int64_t allowance = (int64_t)(seconds && seconds < INT32_MAX ? seconds : INT32_MAX) * 1000;
    int64_t deadline = now_ms() + allowance;
    if (deadline > backstop->deadline)
        *backstop = (struct backstop){deadline, deadline + PATIENCE_WITH_HOST_MS, allowance};
}

static bool host_is_stopped(const struct sandbox *sandbox)
{
    struct ucred host = {0};
    getsockopt(CONTROL_FD, SOL_SOCKET, SO_PEERCRED, &host, &(socklen_t){sizeof host});
    char path[32], status[512];
    snprintf(path, sizeof path, "%d/stat", host.pid);
    read_text(sandbox->host_proc, path, status, sizeof status);
    const char *name_end = strrchr(status, ')');
    return !name_end || strchr("Tt", name_end[2]);
}

static bool waits_on_a_pipe(const struct sandbox *sandbox, const struct pids *processes)
{
    for (size_t i = 0; i < processes->count; i++) {
        char path[32], function[128];
        snprintf(path, sizeof path, "%d/wchan", processes->items[i]);
        read_text(sandbox->host_proc, path, function, sizeof function);
        if (strstr(function, "pipe_"))
            return true;
    }
    return sandbox->isolation->opaque;
}

bool backstop_is_due(struct backstop *backstop, const struct sandbox *sandbox,
                     const struct pids *processes)
{
    int64_t now = now_ms();
    if (processes->count == 0 || now <= backstop->deadline)
        return false;
    if (now > backstop->last_chance || host_is_stopped(sandbox) ||
        !waits_on_a_pipe(sandbox, processes))
        return true;
    backstop->deadline = now + backstop->allowance;
    return false;
}

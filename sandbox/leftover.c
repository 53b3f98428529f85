#include "leftover.h"

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "system.h"

void leftover_remove(const struct sandbox *sandbox, const struct message *order)
{
    const struct record *leftover = message_find(order, "leftover");
    if (!leftover || !leftover->path[0] || sandbox->share_count == 0)
        return;
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s", leftover->path);
    int dir = open_resolved(sandbox->shares[0].visible, dirname(folder), O_PATH,
                            RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
    if (dir < 0)
        return;
    const char *slash = strrchr(leftover->path, '/');
    unlinkat(dir, slash ? slash + 1 : leftover->path, 0);
    close(dir);
}

#include "terminals.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "reopen.h"

enum { MAX_TERMINALS = 64 }; /* as with namespaces; the host has only a few thousand */

static const char MULTIPLEXER[] = "/dev/ptmx";

/* An entry is reused only when the kernel gives out its number again, which proves that both ends
 * were closed. `file` is held as a path: that keeps nothing open, and once the terminal is gone it
 * cannot be opened, whoever has that number by then. */
static struct terminal {
    char path[32];
    int file;
} terminals[MAX_TERMINALS];
static size_t count;

static struct terminal *find(const char *path)
{
    for (size_t i = 0; i < count; i++) {
        if (strcmp(terminals[i].path, path) == 0)
            return &terminals[i];
    }
    return NULL;
}

static bool remember(int master)
{
    unsigned number = 0;
    if (ioctl(master, TIOCGPTN, &number) < 0)
        return false;
    struct terminal made;
    snprintf(made.path, sizeof made.path, "/dev/pts/%u", number);
    struct terminal *known = find(made.path);
    errno = ENOSPC;
    if (!known && count == MAX_TERMINALS)
        return false;
    made.file = ioctl(master, TIOCGPTPEER, O_PATH | O_CLOEXEC);
    if (made.file < 0)
        return false;
    if (known)
        close(known->file);
    *(known ? known : &terminals[count++]) = made;
    return true;
}

bool terminals_include(const char *path)
{
    return strcmp(path, MULTIPLEXER) == 0 || find(path);
}

int terminals_open(const char *path, int flags)
{
    flags = (flags & (O_ACCMODE | O_NONBLOCK)) | O_NOCTTY | O_CLOEXEC;
    const struct terminal *known = find(path);
    if (known)
        return open(descriptor_path(known->file).text, flags);
    int master = open(MULTIPLEXER, flags);
    if (master < 0 || remember(master))
        return master;
    int error = errno;
    close(master);
    errno = error;
    return -1;
}

#include "transfer.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "replace.h"
#include "report.h"
#include "system.h"

struct transfer {
    const char *verb, *workspace, *name;
};

/* False if there is no such file. We have no more rights than a command, so losing a race against
 * one that swaps a link after this check gives it nothing. */
static bool resolve(const struct transfer *transfer, const char *path, char resolved[PATH_MAX])
{
    if (!realpath(path, resolved))
        return false;
    errno = 0;
    if (!path_is_within(resolved, transfer->workspace))
        fail("use %s: it leads outside the workspace", transfer->name);
    return true;
}

static void make_parents(const struct transfer *transfer, char *path)
{
    char resolved[PATH_MAX];
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        /* Another writer may make it first. */
        if (!resolve(transfer, path, resolved) && mkdir(path, 0777) < 0 &&
            (errno != EEXIST || !resolve(transfer, path, resolved)))
            fail("make the folder %s", path);
        *slash = '/';
    }
}

/* O_NONBLOCK keeps a FIFO from holding us. */
static int open_regular(const struct transfer *transfer, const char *path, int access)
{
    int file =
        must(open(path, access | O_NONBLOCK | O_NOCTTY), "%s %s", transfer->verb, transfer->name);
    struct stat status;
    must(fstat(file, &status), "examine %s", transfer->name);
    errno = 0;
    if (!S_ISREG(status.st_mode))
        fail("%s %s: it is not a regular file", transfer->verb, transfer->name);
    return file;
}

static void read_file(const struct transfer *transfer, const char *path)
{
    static char buffer[1 << 16];
    char resolved[PATH_MAX];
    resolve(transfer, path, resolved);
    int file = open_regular(transfer, path, O_RDONLY);
    for (int size; (size = must(read(file, buffer, sizeof buffer), "read %s", transfer->name));)
        must(write_all(STDOUT_FILENO, buffer, (size_t)size), "read %s", transfer->name);
}

static bool write_file(const struct transfer *transfer, char *path, const struct message *request)
{
    char resolved[PATH_MAX];
    make_parents(transfer, path);
    struct replacement replacement = {.name = transfer->name, .path = path, .file = -1};
    if (resolve(transfer, path, resolved)) {
        /* A rename asks only the folder, but a file that may not be written must stay as it is. */
        int access = message_find(request, "if_same") ? O_RDWR : O_WRONLY;
        replacement.file = open_regular(transfer, resolved, access);
        replacement.path = resolved;
    } else if (errno != ENOENT) {
        fail("write %s", transfer->name);
    } else if (readlink(path, resolved, sizeof resolved) >= 0) {
        errno = 0;
        fail("write %s: it is a link to nothing", transfer->name);
    }
    return replace_file(&replacement, request);
}

void transfer_main(const struct message *request)
{
    const struct record *file = request->records, *name = message_find(request, "name");
    struct transfer transfer = {file->key, file->value, name ? name->value : file->path};
    must(chdir(transfer.workspace), "enter %s", transfer.workspace);
    if (record_is(file, "read"))
        read_file(&transfer, file->path);
    else if (!write_file(&transfer, file->path, request))
        _exit(REPLACE_CONFLICT);
    _exit(EXIT_SUCCESS);
}

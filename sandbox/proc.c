#include "proc.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "report.h"
#include "system.h"

#define STEP "watch the sandbox's processes"

bool proc_is_ours(int proc)
{
    char self[16] = "";
    return readlinkat(proc, "self", self, sizeof self - 1) > 0 &&
           strtol(self, NULL, 10) == getpid();
}

int proc_open(int dir, const char *path, int flags)
{
    return attempt(openat(dir, path, flags | O_CLOEXEC), STEP);
}

int proc_read(int dir, const char *path, char *text, size_t size)
{
    return attempt(read_text(dir, path, text, size), STEP);
}

DIR *proc_list(int dir, const char *path)
{
    int fd = proc_open(dir, path, O_RDONLY | O_DIRECTORY);
    if (fd < 0)
        return NULL;
    DIR *entries = fdopendir(fd);
    if (!entries) {
        attempt(-1, STEP);
        close(fd);
    }
    return entries;
}

const struct dirent *proc_next(DIR *entries)
{
    errno = 0;
    const struct dirent *entry = readdir(entries);
    attempt(entry ? 0 : -1, STEP);
    return entry;
}

#include "stand_in.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "reopen.h"
#include "system.h"

/* Stand-ins take our memory and not the sandbox's, so they are shared, and bounded. */
enum { MAX_STAND_INS = 256, MAX_BLANK_LINES = 64 << 10 };

static struct stand_in {
    struct stat hidden, own;
    int fd;
} stand_ins[MAX_STAND_INS];
static size_t count;

/* The mode and times are for statx(2), which is not supervised. We must stay able to reopen it. */
static bool imitate(int fd, const struct stat *hidden)
{
    off_t size = hidden->st_size;
    static char lines[MAX_BLANK_LINES];
    size_t length = size < MAX_BLANK_LINES ? (size_t)size : MAX_BLANK_LINES;
    memset(lines, '\n', length);
    return write_all(fd, lines, length) == 0 && ftruncate(fd, size) == 0 &&
           fchmod(fd, (hidden->st_mode & ACCESSPERMS) | S_IRUSR) == 0 &&
           futimens(fd, (struct timespec[]){hidden->st_atim, hidden->st_mtim}) == 0 &&
           fcntl(fd, F_ADD_SEALS, SEALED) == 0;
}

/* NULL, with errno set, on failure. */
static const struct stand_in *stand_in_for(const struct stat *hidden)
{
    for (size_t i = 0; i < count; i++) {
        struct stand_in *known = &stand_ins[i];
        if (is_same_file(&known->hidden, hidden) && known->own.st_size == hidden->st_size) {
            known->hidden = *hidden;
            return known;
        }
    }
    errno = EACCES;
    if (count == MAX_STAND_INS)
        return NULL;
    struct stand_in *made = &stand_ins[count];
    made->hidden = *hidden;
    made->fd = memfd_create("hidden", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (made->fd >= 0 && imitate(made->fd, hidden) && fstat(made->fd, &made->own) == 0)
        return &stand_ins[count++];
    int error = errno;
    close(made->fd);
    errno = error;
    return NULL;
}

static bool examine_descriptor(const struct call *call, int fd, struct stat *status)
{
    char path[32];
    snprintf(path, sizeof path, "fd/%d", fd);
    return fstatat(call->view.process, path, status, 0) == 0;
}

/* Giving a number replaces what has it. So there is none for a caller whose descriptors have come
 * this far, as another of its threads may be about to take it. Nor is there for one that has closed
 * its input, which is the old way to redirect that. */
static int spare_number(const struct call *call)
{
    struct stat status;
    if (examine_descriptor(call, FIRST_STAND_IN_FD - 1, &status) ||
        !examine_descriptor(call, STDIN_FILENO, &status))
        return -1;
    for (int fd = FIRST_STAND_IN_FD + STAND_IN_FDS - 1; fd >= FIRST_STAND_IN_FD; fd--) {
        if (!examine_descriptor(call, fd, &status) && errno == ENOENT)
            return fd;
    }
    return -1;
}

int stand_in_give(const struct call *call, const struct stat *hidden)
{
    const struct stand_in *stand_in = stand_in_for(hidden);
    int fd = stand_in ? open(descriptor_path(stand_in->fd).text, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        return -errno;
    int number = spare_number(call);
    if (number < 0 || call_give_as(call, fd, number) != ANSWERED) /* beyond its `ulimit -n` */
        return call_give(call, fd);
    close(fd);
    return ANSWERED;
}

int stand_in_describe(const struct call *call)
{
    struct stat status;
    if (!examine_descriptor(call, call_folder(call, 'd'), &status))
        return PROCEED;
    for (size_t i = 0; i < count; i++) {
        if (!is_same_file(&stand_ins[i].own, &status))
            continue;
        int memory = openat(call->view.process, "mem", O_WRONLY | O_CLOEXEC);
        off_t address = (off_t)call_argument(call, 'v', 0);
        bool told = pwrite(memory, &stand_ins[i].hidden, sizeof status, address) == sizeof status;
        close(memory);
        return told ? 0 : PROCEED;
    }
    return PROCEED;
}

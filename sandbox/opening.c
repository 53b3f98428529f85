#include "opening.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fifo.h"
#include "landlock.h"
#include "refusals.h"
#include "reopen.h"
#include "report.h"
#include "stand_in.h"
#include "system.h"
#include "terminals.h"
#include "witness.h"
#include "written.h"

enum { EXCLUSIVE = O_CREAT | O_EXCL };

static const struct record *preload;
static int preload_file = -1;

void opening_prepare(const struct message *plan)
{
    preload = message_find(plan, "preload");
    if (!preload)
        return;
    const char *name = preload->value;
    struct stat status;
    preload_file = must(open(name, O_RDONLY | O_CLOEXEC), "open %s", name);
    must(fstat(preload_file, &status), "examine %s", name);
    if (status.st_mode & S_IROTH)
        return;
    int copy = must(memfd_create("preload", MFD_CLOEXEC | MFD_ALLOW_SEALING), "copy %s", name);
    errno = EFBIG;
    if (sendfile(copy, preload_file, NULL, (size_t)status.st_size) != status.st_size)
        fail("copy %s", name);
    must(fcntl(copy, F_ADD_SEALS, SEALED), "copy %s", name);
    close(preload_file);
    preload_file = copy;
}

/* All of /proc would show other processes' command lines, but runtimes need their own part. */
static const char *own_proc_file(const struct call *call, const char *path)
{
    static const char *const names[] = {"auxv", "cgroup", "cmdline", "comm",     "environ", "fd",
                                        "fd/",  "limits", "maps",    "mounts",   "smaps",   "statm",
                                        "stat", "status", "task",    "mountinfo"};
    bool is_mount_table = strcmp(path, "/proc/mounts") == 0 || strcmp(path, "/etc/mtab") == 0;
    const char *name = is_mount_table ? "mounts" : place_in_own_proc(call->view, path);
    for (size_t i = 0; name && i < COUNT(names); i++) {
        if (strcmp(name, names[i]) == 0)
            return names[i];
    }
    return NULL;
}

/* Leaves the call to Landlock, unless that would not judge it. Before its version 3, it lets
 * whatever can be read be truncated. */
static int pass_on(int flags)
{
    bool only_truncates = (flags & (O_TRUNC | O_ACCMODE)) == (O_TRUNC | O_RDONLY);
    bool judged = (flags & O_ACCMODE) != O_ACCMODE && (!only_truncates || landlock_version() >= 3);
    return judged ? PROCEED : -EACCES;
}

/* False, with errno set, if nothing is there. */
static bool examine(const struct place *place, struct stat *status)
{
    return fstatat(place->dir, place->name, status, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) == 0;
}

static int open_guarded(const struct call *call, bool changes)
{
    const struct place *place = &call->places[0];
    struct stat status;
    bool exists = examine(place, &status);
    if (!exists && errno == ENOENT && !(call->flags & O_CREAT))
        return -ENOENT;
    if (exists && (call->flags & EXCLUSIVE) == EXCLUSIVE)
        return -EEXIST;
    if (exists && !changes && !place->below_guard && S_ISREG(status.st_mode))
        return place->slashed || call->flags & O_DIRECTORY ? -ENOTDIR
                                                           : stand_in_give(call, &status);
    refusals_note(place);
    return -EACCES;
}

static int open_allowed(const struct call *call, bool changes)
{
    const struct place *place = &call->places[0];
    int flags = call->flags;
    bool is_nameless = (flags & O_TMPFILE) == O_TMPFILE;
    if (place->slashed && !is_nameless)
        return pass_on(flags);

    struct stat status;
    if (!is_nameless && (flags & EXCLUSIVE) != EXCLUSIVE && examine(place, &status)) {
        if (S_ISFIFO(status.st_mode) && place->shared && changes && !(flags & O_DIRECTORY))
            return fifo_open(call);
        /* A deleted file may have been hidden under an earlier name. */
        bool may_be_secret =
            status.st_nlink == 0 && !place->name[0] && (flags & O_ACCMODE) != O_WRONLY;
        if (!S_ISREG(status.st_mode) || may_be_secret) /* a device is no part of a share */
            return pass_on(flags);
    }

    if (changes && place->shared)
        witness_note_change();
    int fd = place_open(place, flags | O_NONBLOCK | O_NOCTTY, changes ? call_new_mode(call) : 0);
    if (fd >= 0 && (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))) {
        close(fd); /* swapped since we looked */
        return pass_on(flags);
    }
    if (fd >= 0 && changes && place->shared)
        written_note_file(fd);
    if (fd >= 0)
        fcntl(fd, F_SETFL, flags);
    return call_give(call, fd);
}

int opening_perform(struct call *call, const char *path)
{
    int flags = call->flags;
    if (flags & O_PATH)
        return PROCEED;
    bool changes = (flags & O_ACCMODE) != O_RDONLY || flags & (O_CREAT | O_TRUNC);
    if (!changes && preload && strcmp(path, preload->path) == 0)
        return call_give(call, open(descriptor_path(preload_file).text, O_RDONLY | O_CLOEXEC));
    const char *own = changes ? NULL : own_proc_file(call, path);
    if (own)
        return call_give(call, openat(call->view.process, own, O_RDONLY | O_CLOEXEC));
    if (terminals_include(path))
        return call_give(call, terminals_open(path, flags));

    bool follows = !(flags & O_NOFOLLOW) && (flags & EXCLUSIVE) != EXCLUSIVE;
    call->places[0] =
        place_find(call->view, call_folder(call, 'd'), path, follows ? FOLLOW_LINK : STAY);
    if (call->places[0].access == OUTSIDE)
        return pass_on(flags);
    if (call->places[0].access < (changes ? PINNED : FROZEN))
        return open_guarded(call, changes);
    return open_allowed(call, changes);
}

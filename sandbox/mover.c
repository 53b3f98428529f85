#include "mover.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "call.h"
#include "parcel.h"
#include "report.h"
#include "system.h"

/* In the bench: the folder that is being filled. */
#define COPY "copy"

enum { MAX_DEPTH = 256 }; /* each level takes a descriptor */

static int channel = -1; /* the warden's end of its socket to the mover */
static pid_t mover;

/* The work for one folder that a call names. Commands run meanwhile, and may change anything. So
 * each step takes one name in a folder that is open, and follows no link and enters no mount. */
struct job {
    const struct call *call;
    int parent;
    char bench_name[48];
    int bench; /* a temporary folder in `parent`, which always holds COPY */
};

static DIR *open_folder(int dir, const char *name)
{
    int fd = open_resolved(dir, name, O_RDONLY | O_DIRECTORY,
                           RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    if (!folder)
        close(fd);
    return folder;
}

static const char *next_name(DIR *folder)
{
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (!is_dots(entry->d_name))
            return entry->d_name;
    }
    return NULL;
}

/* Tries a rename that cannot succeed, as the bench is not empty, for the reason that is given.
 * That is ENOTEMPTY if the folder can move, EXDEV if it is a lower one, and EBUSY if pinned. */
static int probe(const struct job *job, int dir, const char *name)
{
    return renameat(dir, name, job->parent, job->bench_name) < 0 ? errno : 0;
}

static bool move_entries(DIR *from, DIR *to)
{
    bool moved_all = true;
    rewinddir(from);
    for (const char *name; (name = next_name(from));)
        moved_all &= renameat2(dirfd(from), name, dirfd(to), name, RENAME_NOREPLACE) == 0;
    return moved_all;
}

/* Moves all that is in `folder` to COPY, which then takes its name. Or else moves it all back. */
static bool replace_folder(const struct job *job, int dir, const char *name, DIR *folder,
                           const struct stat *status)
{
    const struct timespec times[] = {status->st_atim, status->st_mtim};
    DIR *copy = open_folder(job->bench, COPY);
    if (!copy)
        return false;
    bool replaced = move_entries(folder, copy) &&
                    fchmod(dirfd(copy), status->st_mode & ALLPERMS) == 0 &&
                    futimens(dirfd(copy), times) == 0 && renameat(job->bench, COPY, dir, name) == 0;
    if (!replaced)
        move_entries(copy, folder);
    closedir(copy);
    return replaced && mkdirat(job->bench, COPY, S_IRWXU) == 0;
}

/* Any change does that, even this one. A guarded file is read-only, and stays where it is. */
static bool copy_up(int dir, const char *name, const struct stat *status)
{
    const struct timespec same[] = {status->st_atim, {.tv_nsec = UTIME_OMIT}};
    return utimensat(dir, name, same, AT_SYMLINK_NOFOLLOW) == 0;
}

/* Makes `name` quick to rename, from the bottom up. Copying is what takes time and room, and it
 * changes nothing that shows, so the work can stop after any file. */
/* NOLINTNEXTLINE(misc-no-recursion): MAX_DEPTH bounds it. */
static bool lift(const struct job *job, int dir, const char *name, int depth)
{
    struct stat status;
    if (fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0 || !call_is_waiting(job->call))
        return false;
    if (!S_ISDIR(status.st_mode))
        return copy_up(dir, name, &status);
    int reason = probe(job, dir, name);
    DIR *folder = reason == EXDEV && depth < MAX_DEPTH ? open_folder(dir, name) : NULL;
    if (!folder)
        return reason == ENOTEMPTY;
    bool lifted = true;
    for (const char *child; lifted && (child = next_name(folder));)
        lifted = lift(job, dirfd(folder), child, depth + 1);
    lifted = lifted && replace_folder(job, dir, name, folder, &status);
    closedir(folder);
    return lifted;
}

/* If this fails, the call does too, and says why. */
static void make_movable(const struct call *call, const struct place *place)
{
    struct stat status;
    uint64_t random = 0;
    if (is_dots(place->name) || fstatat(place->dir, place->name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return;
    /* The kernel would copy it as the caller, whom RLIMIT_FSIZE then kills. */
    if (S_ISREG(status.st_mode) && (uint64_t)status.st_size > call->view.sandbox->disk)
        copy_up(place->dir, place->name, &status);
    if (!S_ISDIR(status.st_mode) || getrandom(&random, sizeof random, 0) < 0)
        return;
    struct job job = {.call = call, .parent = place->dir};
    snprintf(job.bench_name, sizeof job.bench_name, ".moonpool-move-%016" PRIx64, random);
    if (mkdirat(job.parent, job.bench_name, S_IRWXU) < 0)
        return;
    DIR *bench = open_folder(job.parent, job.bench_name);
    if (bench) {
        job.bench = dirfd(bench);
        if (mkdirat(job.bench, COPY, S_IRWXU) == 0)
            lift(&job, place->dir, place->name, 0);
        unlinkat(job.bench, COPY, AT_REMOVEDIR);
        closedir(bench);
    }
    unlinkat(job.parent, job.bench_name, AT_REMOVEDIR);
}

static bool is_writable_overlay(const struct sandbox *sandbox, size_t share)
{
    return sandbox->tethers[share] >= 0 && sandbox->shares[share].underside >= 0;
}

static bool is_within_overlay(const struct sandbox *sandbox, const struct place places[2])
{
    for (size_t i = 0; i < sandbox->share_count; i++) {
        const struct share *share = &sandbox->shares[i];
        if (is_writable_overlay(sandbox, i) && is_same_device(share->visible, places[0].dir) &&
            is_same_device(share->visible, places[1].dir))
            return true;
    }
    return false;
}

/* The caller may change its paths after we have read them. All that it gains is a copy of some
 * other folder, which it could have had by naming that. */
static void prepare_rename(struct call *call)
{
    char from[PATH_MAX], to[PATH_MAX];
    if (call_string(call, 'p', from) < 0 || call_string(call, 'P', to) < 0)
        return;
    call->places[0] = place_find(call->view, call_folder(call, 'd'), from, KEEP_LINK);
    call->places[1] = place_find(call->view, call_folder(call, 'D'), to, KEEP_LINK);
    if (!is_within_overlay(call->view.sandbox, call->places))
        return;
    make_movable(call, &call->places[0]);
    if (call->flags & RENAME_EXCHANGE)
        make_movable(call, &call->places[1]);
}

static noreturn void mover_main(struct sandbox *sandbox, int warden)
{
    must(prctl(PR_SET_DUMPABLE, 0), "hide the helper's memory");
    report_to(-1);
    close(CONTROL_FD); /* the host takes the end of these two for that of the sandbox */
    close(COMMANDS_FD);
    sandbox->supervised = parcel_receive_one(warden);
    struct seccomp_notif held;
    while (recv(warden, &held, sizeof held, 0) == sizeof held) {
        struct call call;
        if (call_begin(&call, sandbox, &held) == 0)
            prepare_rename(&call);
        call_end(&call);
        supervisor_respond(sandbox, &held, PROCEED);
    }
    _exit(EXIT_SUCCESS);
}

static bool is_needed(const struct sandbox *sandbox)
{
    for (size_t i = 0; i < sandbox->share_count; i++) {
        if (is_writable_overlay(sandbox, i))
            return true;
    }
    return false;
}

void mover_start(struct sandbox *sandbox)
{
    if (!is_needed(sandbox))
        return;
    int ends[2];
    must(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends), "open a socket");
    mover = must(fork(), "start another process");
    if (mover == 0) {
        close(ends[0]);
        mover_main(sandbox, ends[1]);
    }
    close(ends[1]);
    channel = ends[0];
}

void mover_listen(int listener)
{
    if (channel >= 0 && !parcel_send(channel, &(struct parcel){.count = 1, .fds = {listener}}))
        fail("watch for renames");
}

bool mover_wants(int number)
{
    bool is_rename = number == SYS_renameat || number == SYS_renameat2;
#ifdef SYS_rename
    is_rename |= number == SYS_rename;
#endif
    return is_rename && channel >= 0;
}

bool mover_take(const struct seccomp_notif *call)
{
    return mover_wants(call->data.nr) &&
           send(channel, call, sizeof *call, MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
}

void mover_stop(void)
{
    if (channel < 0)
        return;
    shutdown(channel, SHUT_WR);
    waitpid(mover, NULL, 0);
}

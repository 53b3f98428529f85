#include "call.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "report.h"
#include "system.h"

static const struct signature {
    int number;
    enum action action;
    const char *letters;
    int flags; /* implied */
} signatures[] = {
    {SYS_openat, OPEN, "dpfv", 0},
    {SYS_mkdirat, MKDIR, "dpv", 0},
    {SYS_mknodat, MKNOD, "dpvw", 0},
    {SYS_symlinkat, SYMLINK, "Pdp", 0},
    {SYS_unlinkat, UNLINK, "dpf", 0},
    {SYS_renameat, RENAME, "dpDP", 0},
    {SYS_renameat2, RENAME, "dpDPf", 0},
    {SYS_linkat, LINK, "dpDPf", 0},
    {SYS_truncate, TRUNCATE, "pv", 0},
    {SYS_fchmod, CHMOD, "dv", 0},
    {SYS_fchmodat, CHMOD, "dpv", 0},
    {SYS_fchown, CHOWN, "dvw", 0},
    {SYS_fchownat, CHOWN, "dpvwf", 0},
    {SYS_utimensat, TOUCH, "dpvf", 0},
    {SYS_fstat, EXAMINE, "dv", 0},
    {SYS_newfstatat, EXAMINE, "dpvf", 0},
#ifdef SYS_open
    {SYS_open, OPEN, "pfv", 0},
    {SYS_creat, OPEN, "pv", O_WRONLY | O_CREAT | O_TRUNC},
    {SYS_mkdir, MKDIR, "pv", 0},
    {SYS_mknod, MKNOD, "pvw", 0},
    {SYS_symlink, SYMLINK, "Pp", 0},
    {SYS_unlink, UNLINK, "p", 0},
    {SYS_rmdir, UNLINK, "p", AT_REMOVEDIR},
    {SYS_rename, RENAME, "pP", 0},
    {SYS_link, LINK, "pP", 0},
    {SYS_chmod, CHMOD, "pv", 0},
    {SYS_chown, CHOWN, "pvw", 0},
    {SYS_lchown, CHOWN, "pvw", AT_SYMLINK_NOFOLLOW},
#endif
};

int call_begin(struct call *call, const struct sandbox *sandbox,
               const struct seccomp_notif *notification)
{
    char pid[16];
    snprintf(pid, sizeof pid, "%u", notification->pid);
    *call = (struct call){
        .view = {sandbox, openat(sandbox->host_proc, pid, O_PATH | O_CLOEXEC)},
        .notification = notification,
        .places = {{.dir = -1}, {.dir = -1}},
    };
    call->memory = openat(call->view.process, "mem", O_RDONLY | O_CLOEXEC);
    for (size_t i = 0; i < COUNT(signatures); i++) {
        if (signatures[i].number != notification->data.nr)
            continue;
        call->action = signatures[i].action;
        call->letters = signatures[i].letters;
        call->flags = (int)call_argument(call, 'f', (uint64_t)signatures[i].flags);
        /* If the caller still waits, the pid was not reused before we opened it. */
        return call_is_waiting(call) ? 0 : -ESRCH;
    }
    return -ENOSYS;
}

void call_end(struct call *call)
{
    close(call->places[0].dir);
    close(call->places[1].dir);
    close(call->memory);
    close(call->view.process);
}

bool call_is_waiting(const struct call *call)
{
    int listener = call->view.sandbox->supervised;
    return ioctl(listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &call->notification->id) == 0;
}

uint64_t call_argument(const struct call *call, char letter, uint64_t otherwise)
{
    const char *found = strchr(call->letters, letter);
    return found ? call->notification->data.args[found - call->letters] : otherwise;
}

int call_folder(const struct call *call, char letter)
{
    return (int)call_argument(call, letter, (uint64_t)AT_FDCWD);
}

int call_string(const struct call *call, char letter, char text[PATH_MAX])
{
    ssize_t size = pread(call->memory, text, PATH_MAX, (off_t)call_argument(call, letter, 0));
    if (size > 0 && memchr(text, '\0', (size_t)size))
        return 0;
    text[0] = '\0';
    return size == PATH_MAX ? -ENAMETOOLONG : -EFAULT;
}

mode_t call_new_mode(const struct call *call)
{
    char status[256];
    read_text(call->view.process, "status", status, sizeof status);
    const char *mask = strstr(status, "\nUmask:");
    umask(mask ? (mode_t)strtoul(mask + strlen("\nUmask:"), NULL, 8) : S_IRWXG | S_IRWXO);
    return (mode_t)call_argument(call, 'v', 0) & ~(mode_t)(S_ISUID | S_ISGID);
}

/* Returns the descriptor's number in the caller, or a negative errno. */
static int add_descriptor(const struct call *call, int fd, unsigned flags, int number)
{
    struct seccomp_notif_addfd gift = {
        .id = call->notification->id,
        .flags = flags,
        .srcfd = (unsigned)fd,
        .newfd = (unsigned)number,
        .newfd_flags = call->flags & O_CLOEXEC,
    };
    int added = ioctl(call->view.sandbox->supervised, SECCOMP_IOCTL_NOTIF_ADDFD, &gift);
    return added < 0 ? -errno : added;
}

/* The caller resumes at once with a descriptor for reading. One for writing we must close first:
 * while any is open, running the file fails with ETXTBSY. */
int call_give(const struct call *call, int fd)
{
    if (fd < 0)
        return -errno;
    bool writes = (call->flags & O_ACCMODE) != O_RDONLY;
    int number = add_descriptor(call, fd, writes ? 0 : SECCOMP_ADDFD_FLAG_SEND, 0);
    close(fd);
    if (writes && number >= 0) {
        struct seccomp_notif_resp response = {.id = call->notification->id, .val = number};
        ioctl(call->view.sandbox->supervised, SECCOMP_IOCTL_NOTIF_SEND, &response);
    }
    return number < 0 ? number : ANSWERED;
}

int call_give_as(const struct call *call, int fd, int number)
{
    unsigned flags = SECCOMP_ADDFD_FLAG_SEND | SECCOMP_ADDFD_FLAG_SETFD;
    int added = add_descriptor(call, fd, flags, number);
    return added < 0 ? added : ANSWERED;
}

int outcome(int result)
{
    return result < 0 ? -errno : 0;
}

#include "tripwire.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "filter.h"
#include "mover.h"
#include "parcel.h"
#include "report.h"
#include "system.h"
#include "witness.h"
#include "written.h"

#ifndef SECCOMP_IOCTL_NOTIF_SET_FLAGS /* headers before Linux 6.6 */
#define SECCOMP_IOCTL_NOTIF_SET_FLAGS SECCOMP_IOW(4, __u64)
#define SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP 1UL
#endif

enum { INSTRUCTIONS_PER_CALL = 5 };

enum condition { ALWAYS, IF_WRITING, UNLESS_FIFO };

struct held_call {
    unsigned number;
    enum hearing needed_for;
    enum condition condition;
    unsigned argument; /* the flags or mode that the condition is about; the path comes before */
};

/* The first that is needed for a call decides. mknod makes regular files too, without an open. */
static const struct held_call held_calls[] = {
    {SYS_mknodat, HEARS_CHANGES, ALWAYS, 0},   {SYS_linkat, HEARS_CHANGES, ALWAYS, 0},
    {SYS_renameat, HEARS_CHANGES, ALWAYS, 0},  {SYS_renameat2, HEARS_CHANGES, ALWAYS, 0},
    {SYS_symlinkat, HEARS_CHANGES, ALWAYS, 0}, {SYS_openat, HEARS_WRITES, IF_WRITING, 2},
    {SYS_openat2, HEARS_WRITES, ALWAYS, 0},    {SYS_mknodat, HEARS_WRITES, UNLESS_FIFO, 2},
    {SYS_truncate, HEARS_WRITES, ALWAYS, 0},
#ifdef SYS_open
    {SYS_mknod, HEARS_CHANGES, ALWAYS, 0},     {SYS_link, HEARS_CHANGES, ALWAYS, 0},
    {SYS_rename, HEARS_CHANGES, ALWAYS, 0},    {SYS_symlink, HEARS_CHANGES, ALWAYS, 0},
    {SYS_open, HEARS_WRITES, IF_WRITING, 1},   {SYS_creat, HEARS_WRITES, ALWAYS, 0},
    {SYS_mknod, HEARS_WRITES, UNLESS_FIFO, 1},
#endif
};

static int handover[2] = {-1, -1}; /* brings the listener from the runner to the warden */
static int listener = -1;

static enum hearing hearing_of(const struct sandbox *sandbox)
{
    return sandbox->isolation->opaque ? HEARS_CHANGES : HEARS_WRITES;
}

void tripwire_prepare(const struct sandbox *sandbox)
{
    if (!message_find(&sandbox->plan, "share"))
        return;
    if (sandbox->root < 0) /* the broker makes every change itself */
        witness_start(HEARS_CHANGES);
    else
        must(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, handover), "open a socket");
}

/* The sandbox's own filter kills a caller of another architecture, so this need not ask. */
static void add_call(struct sock_fprog *program, const struct held_call *call)
{
    size_t argument = offsetof(struct seccomp_data, args) + call->argument * sizeof(uint64_t);
    bool allows_if_set = call->condition == UNLESS_FIFO;
    bool allows_if_clear = call->condition == IF_WRITING;
    uint32_t bits = allows_if_set ? S_IFIFO : O_ACCMODE | O_CREAT;
    const struct sock_filter test[INSTRUCTIONS_PER_CALL] = {
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call->number, 0, INSTRUCTIONS_PER_CALL - 1),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, (uint32_t)argument),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, bits, allows_if_set, allows_if_clear),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    memcpy(program->filter + program->len, test, sizeof test);
    program->len += INSTRUCTIONS_PER_CALL;
}

static int listen_with(const struct sock_fprog *program, unsigned flags)
{
    flags |= SECCOMP_FILTER_FLAG_NEW_LISTENER;
    return attempt(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, program),
                   "watch for writes");
}

bool tripwire_can_be_laid(void)
{
    struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    return listen_with(&(struct sock_fprog){.len = 1, .filter = &allow}, 0) >= 0;
}

void tripwire_lay(const struct sandbox *sandbox)
{
    if (handover[1] < 0)
        return;
    struct sock_filter code[COUNT(held_calls) * INSTRUCTIONS_PER_CALL + 2] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr))};
    struct sock_fprog program = {.len = 1, .filter = code};
    for (size_t i = 0; i < COUNT(held_calls); i++) {
        const struct held_call *call = &held_calls[i];
        if (call->needed_for <= hearing_of(sandbox) || mover_wants((int)call->number))
            add_call(&program, call);
    }
    code[program.len++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);

    /* The mover's work is long, and a timer that kept interrupting it would never let it end. Linux
     * has this flag from 5.19. */
    int fd = mover_wants(SYS_renameat)
                 ? listen_with(&program, SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
                 : -1;
    /* This is refused in a container whose manager has a listener of its own. The witness then
     * hears nothing, and gives fewer alibis. */
    if (fd < 0)
        fd = listen_with(&program, 0);
    if (fd >= 0 && !parcel_send(handover[1], &(struct parcel){.count = 1, .fds = {fd}}))
        fail("watch for writes");
    close(fd);
    close(handover[0]);
    close(handover[1]);
}

void tripwire_attach(const struct sandbox *sandbox)
{
    if (handover[0] < 0)
        return;
    close(handover[1]);
    listener = parcel_receive_one(handover[0]);
    if (listener >= 0) {
        mover_listen(listener);
        ioctl(listener, SECCOMP_IOCTL_NOTIF_SET_FLAGS, SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP);
        witness_start(hearing_of(sandbox));
    } else if (errno != EPIPE) {
        fail("watch for writes");
    }
    close(handover[0]);
}

int tripwire_descriptor(void)
{
    return listener;
}

/* What a held call is about. */
struct subject {
    bool is_open;
    int dir, flags;
    char path[PATH_MAX]; /* "" if it can't be read, or the call is not one that writes a file */
};

static void read_subject(const struct seccomp_notif *call, struct subject *subject)
{
    *subject = (struct subject){.dir = AT_FDCWD};
    for (size_t i = 0; i < COUNT(held_calls); i++) {
        const struct held_call *held = &held_calls[i];
        if (held->number != (unsigned)call->data.nr || held->needed_for != HEARS_WRITES ||
            held->number == SYS_openat2)
            continue;
        unsigned path = held->argument > 0 ? held->argument - 1 : 0;
        struct iovec ours = {subject->path, sizeof subject->path - 1};
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): it is an address in the caller. */
        struct iovec theirs = {(void *)call->data.args[path], sizeof subject->path - 1};
        process_vm_readv((pid_t)call->pid, &ours, 1, &theirs, 1, 0);
        subject->dir = path > 0 ? (int)call->data.args[0] : AT_FDCWD;
        subject->is_open = held->condition == IF_WRITING;
        subject->flags = (int)call->data.args[held->argument];
    }
}

static bool give_null(const struct sandbox *sandbox, const struct seccomp_notif *call, int flags)
{
    int null = open_resolved(sandbox->root, "dev/null", flags & ~(O_CREAT | O_TRUNC),
                             RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
    if (null < 0)
        return false;
    struct seccomp_notif_addfd gift = {
        .id = call->id,
        .flags = SECCOMP_ADDFD_FLAG_SEND,
        .srcfd = (unsigned)null,
        .newfd_flags = flags & O_CLOEXEC,
    };
    bool given = ioctl(listener, SECCOMP_IOCTL_NOTIF_ADDFD, &gift) >= 0;
    close(null);
    return given;
}

static bool lacks_terminal(const struct sandbox *sandbox, pid_t thread)
{
    enum { FIELDS_TO_TERMINAL = 5 }; /* state, parent, group, session, terminal */
    char path[32], status[512];
    snprintf(path, sizeof path, "%d/stat", thread);
    read_text(sandbox->host_proc, path, status, sizeof status);
    const char *field = strrchr(status, ')');
    for (int i = 0; field && i < FIELDS_TO_TERMINAL; i++)
        field = strchr(field + 1, ' ');
    return field && strncmp(field, " 0 ", strlen(" 0 ")) == 0;
}

/* A caller can change its path after we have read it, so every call that goes on counts as a
 * write for the guards. Only undo goes by the path. Shells open two devices all the time, and those
 * opens are answered here instead. */
void tripwire_answer(const struct sandbox *sandbox)
{
    struct seccomp_notif call = {0};
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0)
        return;
    if (mover_take(&call)) {
        witness_note_call(sandbox, (pid_t)call.pid);
        return;
    }
    struct subject subject;
    read_subject(&call, &subject);
    const char *path = subject.is_open ? subject.path : "";
    int flags = subject.flags;
    if (strcmp(path, "/dev/null") == 0 && !(flags & O_EXCL) && give_null(sandbox, &call, flags))
        return;

    struct seccomp_notif_resp response = {.id = call.id};
    if (strcmp(path, "/dev/tty") == 0 && lacks_terminal(sandbox, (pid_t)call.pid))
        response.error = -ENXIO;
    else
        response.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
    if (!response.error) { /* first, as the call may be over before this process runs again */
        witness_note_call(sandbox, (pid_t)call.pid);
        /* The filter keeps openat2 from commands, so that is the runner, setting up. */
        if (call.data.nr != SYS_openat2)
            written_note_call(sandbox, (pid_t)call.pid, subject.dir, subject.path);
    }
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
}

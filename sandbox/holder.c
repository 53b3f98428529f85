#include "holder.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "identity.h"
#include "layers.h"
#include "mounts.h"
#include "parcel.h"
#include "report.h"
#include "sandbox.h"
#include "system.h"
#include "tripwire.h"

/* Folders in `home`, which is the current one throughout. So the mount's options, which commands
 * can read, name no path of the host's. On the host, LOWER and MERGED stay empty. */
#define LOWER "lower"
#define UPPER "upper"
#define WORK "work"
#define MERGED "merged"

enum {
    TETHER_FD = COMMANDS_FD,
    LOCK_PATIENCE_MS = 30000,
};

static int open_folder(const struct message *plan, const char *key)
{
    const struct record *entry = message_find(plan, key);
    errno = 0;
    if (!entry)
        fail("hold a draft without its %s folder", key);
    return must(open_resolved(AT_FDCWD, entry->value, O_RDONLY | O_DIRECTORY, RESOLVE_NO_SYMLINKS),
                "open %s", entry->value);
}

/* An earlier holder may still be waiting for its sandboxes to end. */
static void lock_home(int home)
{
    int64_t deadline = now_ms() + LOCK_PATIENCE_MS;
    while (flock(home, LOCK_EX | LOCK_NB) < 0) {
        if (errno != EWOULDBLOCK)
            host_must(-1, "lock the draft's folder");
        if (poll(&(struct pollfd){CONTROL_FD, POLLIN, 0}, 1, 5) != 0 || now_ms() > deadline) {
            errno = 0;
            fail("open a draft that is open already");
        }
    }
}

/* True if it is new. */
static bool make_folder(const char *name)
{
    bool is_new = mkdir(name, S_IRWXU) == 0;
    host_must(is_new || errno == EEXIST ? 0 : -1, "make an overlay's folders");
    return is_new;
}

static void make_folders(int lower)
{
    struct stat status;
    must(fstat(lower, &status), "examine the workspace");
    make_folder(LOWER);
    make_folder(WORK);
    make_folder(MERGED);
    if (make_folder(UPPER)) /* the view's top folder takes after it */
        must(chmod(UPPER, status.st_mode & ALLPERMS), "make the draft's upper folder");
}

static void attach_at(int tree, const char *name)
{
    int place = must(open(name, O_PATH | O_NOFOLLOW | O_CLOEXEC), "open the draft's %s", name);
    host_must(mount_attach(tree, place), "mount the draft");
    close(place);
}

static int clone_lower(const struct message *plan)
{
    int lower = open_folder(plan, "lower");
    int tree = host_must(mount_clone(lower, ""), "copy a mount");
    close(lower);
    return tree;
}

/* These two enter namespaces of our own, and return the lower layer as a detached tree. */
static int enter_as_user(const struct message *plan)
{
    const struct identity user = {geteuid(), getegid()};
    host_must(unshare(CLONE_NEWUSER | CLONE_NEWNS), "create namespaces");
    host_must(identity_map("/proc/self", (struct identity){HOLDER_ID, HOLDER_ID}, user),
              "map the draft's user");
    return clone_lower(plan);
}

/* overlayfs acts on its layers as whoever mounted it, so that is never root. An overlay cannot map
 * owners, so its lower layer does. Root keeps a name, or the host could not write to the view. */
static int enter_as_root(const struct message *plan)
{
    const struct identity user = {UNPRIVILEGED_ID, UNPRIVILEGED_ID};
    int lower = clone_lower(plan);
    struct stat status;
    must(fstat(lower, &status), "examine the workspace");
    int owners = identity_translation((struct identity){status.st_uid, status.st_gid}, user);
    host_must(owners, "create a user namespace");
    host_must(mount_map_owners(lower, owners), "map the owners of the workspace");
    close(owners);

    int users = identity_beside_root((struct identity){HOLDER_ID, HOLDER_ID}, user);
    host_must(users, "create a user namespace");
    host_must(identity_assume(user), "stop being root");
    host_must(setns(users, CLONE_NEWUSER), "enter a user namespace");
    close(users);
    host_must(unshare(CLONE_NEWNS), "create namespaces");
    return lower;
}

/* Our mounts can't reach the host, as they are in a user namespace below its own. Its unmounts
 * still reach us, and must: we last long, and would keep a disk mounted that the user unplugs. */
static int mount_overlay(int lower, bool is_volatile)
{
    host_must(mount_restrict(lower, MOUNT_ATTR_RDONLY), "restrict a mount");
    make_folders(lower);
    attach_at(lower, LOWER);
    close(lower);

    /* clang-format off */
    const char *const options[] = {
        "lowerdir", LOWER, "upperdir", UPPER, "workdir", WORK,
        "userxattr", NULL, /* which rules out redirects: see mover.h */
        "index", "off",    /* with either of these, the lower folder must never change */
        "xino", "off",
        is_volatile ? "volatile" : NULL, NULL,
        NULL,
    };
    /* clang-format on */
    int overlay = mount_create("overlay", options, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV);
    attach_at(host_must(overlay, "mount an overlay"), MERGED);

    /* Where the upper folder lacks what it needs, overlayfs goes on with less, and says nothing. */
    struct statvfs mount;
    must(fstatvfs(overlay, &mount), "examine a mount");
    errno = EROFS;
    host_must(mount.f_flag & ST_RDONLY ? -1 : 0, "write to an overlay");
    host_must(setxattr(WORK, "user.moonpool", "", 0, 0), "keep an overlay's attributes");
    return overlay;
}

static void give_mount(int overlay, int asker)
{
    int tree = mount_clone(overlay, "");
    if (tree >= 0)
        parcel_send(asker, &(struct parcel){.count = 1, .fds = {tree}});
    close(tree);
}

static void survey(void)
{
    if (!tripwire_can_be_laid())
        fail("watch for renames, which an overlay needs");
    layers_survey(LOWER);
}

/* A walk may be long, so a child makes it. Whatever fails there is the asker's answer. */
static void walk_aside(char kind, int asker)
{
    pid_t holder = getpid(), child = fork();
    if (child < 0)
        report("error cannot start another process: %s", strerror(errno));
    if (child != 0)
        return;
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != holder)
        _exit(EXIT_FAILURE);
    if (kind == 's')
        survey();
    else
        layers_list_upper(UPPER, asker);
    report("done");
    _exit(EXIT_SUCCESS);
}

static void answer(const struct parcel *request, int overlay)
{
    int asker = request->fds[0];
    report_to(asker);
    if (request->kind == 'm')
        give_mount(overlay, asker);
    else if (request->kind != 'r')
        walk_aside(request->kind, asker);
    else if (mount_forget(overlay) < 0)
        report("error cannot refresh the draft: %s", strerror(errno));
    else
        report("done");
    report_to(CONTROL_FD);
}

static void serve(int overlay)
{
    for (;;) {
        struct pollfd events[] = {{CONTROL_FD, POLLIN, 0}, {TETHER_FD, POLLIN, 0}};
        if (poll(events, COUNT(events), -1) < 0)
            continue;
        struct parcel request;
        if (events[0].revents || !parcel_receive(TETHER_FD, &request))
            return;
        if (request.count == 1)
            answer(&request, overlay);
        parcel_close(&request);
    }
}

/* The tether ends when the last warden has let go of it. Until then, requests go unanswered. */
static void outlast_sandboxes(void)
{
    shutdown(TETHER_FD, SHUT_WR);
    for (struct parcel request; parcel_receive(TETHER_FD, &request);)
        parcel_close(&request);
}

void holder_main(void)
{
    must(setpgid(0, 0), "leave the launcher's group");
    struct message plan;
    if (!message_read(CONTROL_FD, &plan))
        _exit(EXIT_FAILURE);
    int home = open_folder(&plan, "home");
    lock_home(home);
    must(fchdir(home), "enter the draft's folder");

    int lower = identity_is_real_root() ? enter_as_root(&plan) : enter_as_user(&plan);
    must(prctl(PR_SET_DUMPABLE, 0), "hide the helper's memory");
    int overlay = mount_overlay(lower, message_find(&plan, "volatile") != NULL);
    signal(SIGCHLD, SIG_IGN); /* the kernel reaps our children */
    report("ready");
    serve(overlay);
    outlast_sandboxes();
    _exit(EXIT_SUCCESS);
}

int holder_fetch_mount(int tether)
{
    int ends[2];
    must(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), "open a socket");
    if (!parcel_send(tether, &(struct parcel){.kind = 'm', .count = 1, .fds = {ends[1]}}))
        fail("reach the draft");
    close(ends[1]);
    int tree = must(parcel_receive_one(ends[0]), "reach the draft");
    close(ends[0]);
    return tree;
}

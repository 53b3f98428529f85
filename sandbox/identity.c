#include "identity.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "report.h"
#include "system.h"

struct capabilities {
    struct __user_cap_header_struct header;
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
};

bool identity_is_real_root(void)
{
    struct stat proc; /* which always belongs to the real root */
    must(stat("/proc/version", &proc), "examine /proc");
    /* An owner that has no name in our user namespace shows as 65534, whoever we are. */
    return proc.st_uid == geteuid() && proc.st_uid != 65534;
}

int identity_assume(struct identity identity)
{
    struct capabilities held = {.header.version = _LINUX_CAPABILITY_VERSION_3};
    if (syscall(SYS_capget, &held.header, held.sets) < 0 || prctl(PR_SET_KEEPCAPS, 1) < 0 ||
        setgroups(0, NULL) < 0 || setresgid(identity.gid, identity.gid, identity.gid) < 0 ||
        setresuid(identity.uid, identity.uid, identity.uid) < 0)
        return -1;
    return (int)syscall(SYS_capset, &held.header, held.sets);
}

/* `others` is more lines, for both maps. */
static int write_maps(const char *process, struct identity inside, struct identity outside,
                      const char *others)
{
    char users[48], groups[48];
    snprintf(users, sizeof users, "%u %u 1\n%s", inside.uid, outside.uid, others);
    snprintf(groups, sizeof groups, "%u %u 1\n%s", inside.gid, outside.gid, others);
    int dir = open(process, O_PATH | O_CLOEXEC);
    if (dir < 0)
        return -1;
    bool failed = write_setting(dir, "setgroups", "deny") < 0 ||
                  write_setting(dir, "uid_map", users) < 0 ||
                  write_setting(dir, "gid_map", groups) < 0;
    close(dir);
    return failed ? -1 : 0;
}

int identity_map(const char *process, struct identity inside, struct identity outside)
{
    return write_maps(process, inside, outside, "");
}

static int exit_at_once(void *unused)
{
    (void)unused;
    return 0;
}

static int create_namespace(struct identity inside, struct identity outside, const char *others)
{
    /* A namespace needs a process to be born with. One that has exited will do until reaped. */
    static _Alignas(16) char stack[16384];
    pid_t child = clone(exit_at_once, stack + sizeof stack,
                        CLONE_NEWUSER | CLONE_VM | CLONE_VFORK | CLONE_FILES | SIGCHLD, NULL);
    if (child < 0)
        return -1;
    char process[32], path[48];
    snprintf(process, sizeof process, "/proc/%d", child);
    snprintf(path, sizeof path, "%s/ns/user", process);
    bool is_mapped = write_maps(process, inside, outside, others) == 0;
    int users = is_mapped ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    waitpid(child, NULL, 0);
    return users;
}

int identity_translation(struct identity owner, struct identity user)
{
    return create_namespace(owner, user, "");
}

int identity_beside_root(struct identity inside, struct identity outside)
{
    return create_namespace(inside, outside, "0 0 1");
}

void identity_drop_privileges(void)
{
    must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "forbid new privileges");
    /* Stops at the last capability, or at once where we hold none: no_new_privs is enough then. */
    for (int capability = 0; prctl(PR_CAPBSET_DROP, capability) == 0;)
        capability++;
    struct capabilities none = {.header.version = _LINUX_CAPABILITY_VERSION_3};
    must(syscall(SYS_capset, &none.header, none.sets), "drop capabilities");
}

#include "mounts.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

int mount_clone(int dir, const char *path)
{
    return (int)syscall(SYS_open_tree, dir, path,
                        OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE | AT_EMPTY_PATH);
}

int mount_create(const char *type, const char *const options[], unsigned attributes)
{
    int context = (int)syscall(SYS_fsopen, type, FSOPEN_CLOEXEC);
    if (context < 0)
        return -1;
    long result = syscall(SYS_fsconfig, context, FSCONFIG_SET_STRING, "source", type, 0);
    for (; result == 0 && options[0]; options += 2) {
        int command = options[1] ? FSCONFIG_SET_STRING : FSCONFIG_SET_FLAG;
        result = syscall(SYS_fsconfig, context, command, options[0], options[1], 0);
    }
    if (result == 0)
        result = syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0);
    if (result == 0)
        result = syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC, attributes);
    close(context);
    return (int)result;
}

static int set_attributes(int tree, int flags, struct mount_attr change)
{
    return (int)syscall(SYS_mount_setattr, tree, "", AT_EMPTY_PATH | flags, &change, sizeof change);
}

int mount_restrict(int tree, uint64_t attributes)
{
    struct mount_attr change = {.attr_set = attributes, .propagation = MS_PRIVATE};
    return set_attributes(tree, AT_RECURSIVE, change);
}

int mount_seal(int mount)
{
    return set_attributes(mount, 0, (struct mount_attr){.attr_set = MOUNT_ATTR_RDONLY});
}

int mount_propagate(int mount)
{
    return set_attributes(mount, 0, (struct mount_attr){.propagation = MS_SHARED});
}

int mount_map_owners(int tree, int users)
{
    struct mount_attr change = {.attr_set = MOUNT_ATTR_IDMAP, .userns_fd = (uint64_t)users};
    return set_attributes(tree, AT_RECURSIVE, change);
}

/* That is a side effect of reconfiguring it, even with no change. */
int mount_forget(int mount)
{
    int context = (int)syscall(SYS_fspick, mount, "", FSPICK_CLOEXEC | FSPICK_EMPTY_PATH);
    if (context < 0)
        return -1;
    long result = syscall(SYS_fsconfig, context, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0);
    close(context);
    return (int)result;
}

int mount_attach(int tree, int target)
{
    return (int)syscall(SYS_move_mount, tree, "", target, "",
                        MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH);
}

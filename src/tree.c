/* moonpool.sys.tree: reads beneath a folder's descriptor, and follows no link. */
#include "fd.h"
#include "fs.h"
#include "support/bind.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/fs.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A path to an open file, for the calls that take no descriptor. */
struct proc_path {
    char text[sizeof "/proc/self/fd/2147483647"];
};

static struct proc_path path_of(const struct fd *fd)
{
    struct proc_path path;
    (void)snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", fd->number);
    return path;
}

static int tree_open(lua_State *L)
{
    static const char *const kinds[] = {"file", "folder", "handle", NULL};
    static const int flags[] = {O_RDONLY | O_NONBLOCK | O_NOCTTY, O_RDONLY | O_DIRECTORY, O_PATH};
    int folder = fd_check(L, 1)->number;
    const char *path = bind_c_string(L, 2);
    struct open_how how = {
        .flags = (unsigned)(flags[luaL_checkoption(L, 3, NULL, kinds)] | O_CLOEXEC),
        .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS,
    };
    struct fd *fd = fd_push(L);
    fd->number = (int)syscall(SYS_openat2, folder, path, &how, sizeof how);
    return fd->number < 0 ? bind_failure(L, errno, NULL) : 1;
}

static void set_time(lua_State *L, const char *name, struct statx_timestamp time)
{
    lua_pushnumber(L, (double)time.tv_sec + (double)time.tv_nsec / 1e9);
    lua_setfield(L, -2, name);
}

static int tree_status(lua_State *L)
{
    int folder = fd_check(L, 1)->number;
    struct statx status;
    if (statx(folder, file_check_name(L, 2), AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH | AT_NO_AUTOMOUNT,
              STATX_BASIC_STATS | STATX_BTIME, &status) != 0)
        return bind_failure(L, errno, NULL);

    lua_createtable(L, 0, 10);
    lua_pushstring(L, file_type_name(status.stx_mode));
    lua_setfield(L, -2, "type");
    bind_set_integer(L, "mode", status.stx_mode & ALLPERMS);
    bind_set_integer(L, "size", (lua_Integer)status.stx_size);
    bind_set_integer(L, "uid", status.stx_uid);
    bind_set_integer(L, "gid", status.stx_gid);
    bind_set_integer(L, "links", status.stx_nlink);
    bind_set_integer(L, "inode", (lua_Integer)status.stx_ino);
    set_time(L, "modified", status.stx_mtime);
    set_time(L, "changed", status.stx_ctime);
    if (status.stx_mask & STATX_BTIME)
        set_time(L, "born", status.stx_btime);
    if (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) {
        lua_pushboolean(L, true);
        lua_setfield(L, -2, "is_mount");
    }
    return 1;
}

static int tree_names(lua_State *L)
{
    _Alignas(struct dirent64) char entries[32 * 1024];
    ssize_t length = getdents64(fd_check(L, 1)->number, entries, sizeof entries);
    luaL_checktype(L, 2, LUA_TTABLE);
    if (length < 0)
        return bind_failure(L, errno, NULL);

    lua_Integer count = luaL_len(L, 2);
    for (ssize_t offset = 0; offset < length;) {
        const struct dirent64 *entry = (const struct dirent64 *)(entries + offset);
        offset += entry->d_reclen;
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0) {
            lua_pushstring(L, entry->d_name);
            lua_rawseti(L, 2, ++count);
        }
    }
    lua_pushboolean(L, length > 0);
    return 1;
}

static int tree_readlink(lua_State *L)
{
    int folder = fd_check(L, 1)->number;
    char target[PATH_MAX];
    ssize_t length = readlinkat(folder, file_check_name(L, 2), target, sizeof target);
    if (length < 0)
        return bind_failure(L, errno, NULL);
    lua_pushlstring(L, target, (size_t)length);
    return 1;
}

static int tree_chmod(lua_State *L)
{
    struct proc_path path = path_of(fd_check(L, 1));
    return bind_status(L, chmod(path.text, (mode_t)luaL_checkinteger(L, 2)), NULL);
}

static int tree_clone(lua_State *L)
{
    int copy = fd_check(L, 1)->number, original = fd_check(L, 2)->number;
    lua_pushboolean(L, ioctl(copy, FICLONE, original) == 0);
    return 1;
}

static int tree_file_system(lua_State *L)
{
    struct statfs status;
    if (fstatfs(fd_check(L, 1)->number, &status) != 0)
        return bind_failure(L, errno, NULL);
    lua_pushinteger(L, (uint32_t)status.f_type);
    return 1;
}

int open_tree(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"open", tree_open},
        {"status", tree_status},
        {"names", tree_names},
        {"readlink", tree_readlink},
        {"chmod", tree_chmod},
        {"clone", tree_clone},
        {"file_system", tree_file_system},
        {NULL, NULL},
    };
    luaL_newlib(L, functions);
    return 1;
}

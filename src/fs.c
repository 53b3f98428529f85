/* moonpool.sys.fs: the file system calls that Lua's io and os libraries lack. */
#include "fs.h"
#include "fd.h"
#include "support/bind.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

const char *file_check_name(lua_State *L, int index)
{
    const char *name = bind_c_string(L, index);
    luaL_argcheck(L, !strchr(name, '/') && strcmp(name, "..") != 0, index, "must be one name");
    return name;
}

const char *file_type_name(mode_t mode)
{
    if (S_ISREG(mode))
        return "file";
    if (S_ISDIR(mode))
        return "directory";
    return S_ISLNK(mode) ? "link" : "other";
}

static int push_status(lua_State *L, int dir, const char *path, int flags)
{
    struct stat status;
    if (fstatat(dir, path, &status, flags) != 0)
        return bind_failure(L, errno, path);

    lua_createtable(L, 0, 9);
    lua_pushstring(L, file_type_name(status.st_mode));
    lua_setfield(L, -2, "type");
    lua_pushnumber(L, (double)status.st_mtim.tv_sec + (double)status.st_mtim.tv_nsec / 1e9);
    lua_setfield(L, -2, "modified");
    bind_set_integer(L, "size", status.st_size);
    bind_set_integer(L, "mode", status.st_mode & ALLPERMS);
    bind_set_integer(L, "uid", status.st_uid);
    bind_set_integer(L, "gid", status.st_gid);
    bind_set_integer(L, "links", (lua_Integer)status.st_nlink);
    bind_set_integer(L, "device", (lua_Integer)status.st_dev);
    bind_set_integer(L, "inode", (lua_Integer)status.st_ino);
    return 1;
}

static int fs_stat(lua_State *L)
{
    return push_status(L, AT_FDCWD, bind_c_string(L, 1), 0);
}

static int fs_lstat(lua_State *L)
{
    return push_status(L, AT_FDCWD, bind_c_string(L, 1), AT_SYMLINK_NOFOLLOW);
}

static int fs_fstat(lua_State *L)
{
    return push_status(L, fd_check(L, 1)->number, "", AT_EMPTY_PATH);
}

static int fs_attributes(lua_State *L)
{
    static char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
    const char *path = bind_c_string(L, 1);
    ssize_t length = llistxattr(path, names, sizeof names);
    lua_newtable(L);
    for (ssize_t at = 0; at < length; at += (ssize_t)strlen(names + at) + 1) {
        ssize_t size = lgetxattr(path, names + at, value, sizeof value);
        lua_pushlstring(L, value, size < 0 ? 0 : (size_t)size);
        lua_setfield(L, -2, names + at);
    }
    return 1;
}

static int fs_imitate(lua_State *L)
{
    static char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
    int copy = fd_check(L, 1)->number, original = fd_check(L, 2)->number;
    struct stat status;
    if (fstat(original, &status) != 0 || fchown(copy, status.st_uid, status.st_gid) != 0)
        return bind_failure(L, errno, "cannot keep its owner");
    fremovexattr(copy, "system.posix_acl_access"); /* which its folder may have given it */
    ssize_t length = flistxattr(original, names, sizeof names);
    for (ssize_t at = 0; at < length; at += (ssize_t)strlen(names + at) + 1) {
        ssize_t size = fgetxattr(original, names + at, value, sizeof value);
        if (size < 0 || fsetxattr(copy, names + at, value, (size_t)size, 0) != 0)
            return bind_failure(L, errno, "cannot keep its extended attributes");
    }
    return bind_status(L, fchmod(copy, status.st_mode & ALLPERMS), "cannot keep its mode");
}

static int fs_realpath(lua_State *L)
{
    const char *path = bind_c_string(L, 1);
    char resolved[PATH_MAX];
    if (!realpath(path, resolved))
        return bind_failure(L, errno, path);
    lua_pushstring(L, resolved);
    return 1;
}

static int fs_chdir(lua_State *L)
{
    const char *path = bind_c_string(L, 1);
    return bind_status(L, chdir(path), path);
}

static int fs_readlink(lua_State *L)
{
    const char *path = bind_c_string(L, 1);
    char target[PATH_MAX];
    ssize_t length = readlink(path, target, sizeof target);
    if (length < 0)
        return bind_failure(L, errno, path);
    lua_pushlstring(L, target, (size_t)length);
    return 1;
}

static int fs_mkdir(lua_State *L)
{
    const char *path = bind_c_string(L, 1);
    return bind_status(L, mkdir(path, (mode_t)luaL_optinteger(L, 2, ACCESSPERMS)), path);
}

static int fs_executable(lua_State *L)
{
    lua_pushboolean(L, access(bind_c_string(L, 1), X_OK) == 0);
    return 1;
}

static int fs_open(lua_State *L)
{
    static const char *const names[] = {"read", "write", "append", "create", NULL};
    static const int flags[] = {
        O_RDONLY,
        O_WRONLY | O_CREAT | O_TRUNC,
        O_RDWR | O_CREAT | O_APPEND,
        O_RDWR | O_CREAT | O_APPEND | O_EXCL,
    };
    const char *path = bind_c_string(L, 1);
    int how = flags[luaL_checkoption(L, 2, "read", names)];
    mode_t mode = (mode_t)luaL_optinteger(L, 3, DEFFILEMODE);
    struct fd *fd = fd_push(L);
    fd->number = open(path, how | O_CLOEXEC | O_NOCTTY, mode);
    return fd->number < 0 ? bind_failure(L, errno, path) : 1;
}

static int fs_open_real(lua_State *L)
{
    const char *path = bind_c_string(L, 1);
    struct open_how how = {
        .flags = O_RDONLY | O_NONBLOCK | O_CLOEXEC | O_NOCTTY,
        .resolve = RESOLVE_NO_SYMLINKS,
    };
    struct fd *fd = fd_push(L);
    fd->number = (int)syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof how);
    return fd->number < 0 ? bind_failure(L, errno, path) : 1;
}

bool file_holds(const char *path, const char *content, size_t length)
{
    int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC | O_NOCTTY);
    ssize_t count = -1;
    if (file >= 0) {
        char buffer[16 * 1024];
        while ((count = read(file, buffer, sizeof buffer)) > 0 && (size_t)count <= length &&
               memcmp(buffer, content, (size_t)count) == 0) {
            content += count;
            length -= (size_t)count;
        }
        close(file);
    }
    return count == 0 && length == 0;
}

/* It is asked before each request, so it makes nothing for the collector. */
static int fs_holds(lua_State *L)
{
    size_t length;
    const char *path = bind_c_string(L, 1);
    const char *content = luaL_checklstring(L, 2, &length);
    lua_pushboolean(L, file_holds(path, content, length));
    return 1;
}

/* getdents64 and not readdir, so that a userdata owns the only thing that could leak. */
static int fs_list(lua_State *L)
{
    const char *path = bind_c_string(L, 1);
    struct fd *folder = fd_push(L);
    lua_toclose(L, -1);
    folder->number = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder->number < 0)
        return bind_failure(L, errno, path);

    lua_newtable(L);
    _Alignas(struct dirent64) char entries[32 * 1024];
    ssize_t length;
    while ((length = getdents64(folder->number, entries, sizeof entries)) > 0) {
        for (ssize_t offset = 0; offset < length;) {
            const struct dirent64 *entry = (const struct dirent64 *)(entries + offset);
            offset += entry->d_reclen;
            if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
                continue;
            struct stat status = {.st_mode = DTTOIF(entry->d_type)};
            if (entry->d_type == DT_UNKNOWN)
                fstatat(folder->number, entry->d_name, &status, AT_SYMLINK_NOFOLLOW);
            lua_pushstring(L, file_type_name(status.st_mode));
            lua_setfield(L, -2, entry->d_name);
        }
    }
    return length < 0 ? bind_failure(L, errno, path) : 1;
}

static int fs_watcher(lua_State *L)
{
    struct fd *fd = fd_push(L);
    fd->number = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    return fd->number < 0 ? bind_failure(L, errno, "inotify") : 1;
}

static int fs_watch(lua_State *L)
{
    const struct fd *watcher = fd_check(L, 1);
    const char *path = bind_c_string(L, 2);
    int id = inotify_add_watch(watcher->number, path,
                               IN_CLOSE_WRITE | IN_MODIFY | IN_ATTRIB | IN_MOVE | IN_CREATE |
                                   IN_DELETE | IN_DELETE_SELF | IN_MOVE_SELF | IN_ONLYDIR);
    if (id < 0)
        return bind_failure(L, errno, path);
    lua_pushinteger(L, id);
    return 1;
}

int open_fs(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"stat", fs_stat},
        {"lstat", fs_lstat},
        {"fstat", fs_fstat},
        {"attributes", fs_attributes},
        {"imitate", fs_imitate},
        {"realpath", fs_realpath},
        {"chdir", fs_chdir},
        {"open", fs_open},
        {"open_real", fs_open_real},
        {"holds", fs_holds},
        {"readlink", fs_readlink},
        {"executable", fs_executable},
        {"mkdir", fs_mkdir},
        {"list", fs_list},
        {"watcher", fs_watcher},
        {"watch", fs_watch},
        {NULL, NULL},
    };
    luaL_newlib(L, functions);
    return 1;
}

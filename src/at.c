/* moonpool.sys.at: system calls on one name in an open folder. None follows a link, and a name can
 * hold no slash, so none reaches anything but that folder's own entry. */
#include "fd.h"
#include "fs.h"
#include "support/bind.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

static int check_folder(lua_State *L)
{
    return fd_check(L, 1)->number;
}

static int at_open(lua_State *L)
{
    static const char *const names[] = {"handle", "create", NULL};
    static const int flags[] = {O_PATH, O_WRONLY | O_CREAT | O_EXCL};
    int folder = check_folder(L);
    const char *name = file_check_name(L, 2);
    int how = flags[luaL_checkoption(L, 3, NULL, names)];
    struct fd *fd = fd_push(L);
    fd->number = openat(folder, name, how | O_NOFOLLOW | O_CLOEXEC | O_NOCTTY, S_IRUSR | S_IWUSR);
    return fd->number < 0 ? bind_failure(L, errno, NULL) : 1;
}

static int at_mkdir(lua_State *L)
{
    return bind_status(L, mkdirat(check_folder(L), file_check_name(L, 2), S_IRWXU), NULL);
}

static int at_symlink(lua_State *L)
{
    return bind_status(L, symlinkat(bind_c_string(L, 3), check_folder(L), file_check_name(L, 2)),
                       NULL);
}

static int at_remove(lua_State *L)
{
    int flags = lua_toboolean(L, 3) ? AT_REMOVEDIR : 0;
    return bind_status(L, unlinkat(check_folder(L), file_check_name(L, 2), flags), NULL);
}

static int at_rename(lua_State *L)
{
    static const char *const names[] = {"replace", "keep", "exchange", NULL};
    static const unsigned flags[] = {0, RENAME_NOREPLACE, RENAME_EXCHANGE};
    int folder = check_folder(L);
    unsigned how = flags[luaL_checkoption(L, 4, NULL, names)];
    return bind_status(
        L, renameat2(folder, file_check_name(L, 2), folder, file_check_name(L, 3), how), NULL);
}

static int at_chmod(lua_State *L)
{
    int folder = check_folder(L);
    const char *name = file_check_name(L, 2);
    mode_t mode = (mode_t)luaL_checkinteger(L, 3);
    return bind_status(L, fchmodat(folder, name, mode, AT_SYMLINK_NOFOLLOW), NULL);
}

static int at_chown(lua_State *L)
{
    int folder = check_folder(L);
    const char *name = file_check_name(L, 2);
    uid_t user = (uid_t)luaL_checkinteger(L, 3);
    gid_t group = (gid_t)luaL_checkinteger(L, 4);
    return bind_status(L, fchownat(folder, name, user, group, AT_SYMLINK_NOFOLLOW), NULL);
}

static int at_set_time(lua_State *L)
{
    int folder = check_folder(L);
    const char *name = file_check_name(L, 2);
    double time = luaL_checknumber(L, 3), seconds = floor(time);
    struct timespec times[] = {{0, UTIME_OMIT}, {(time_t)seconds, (long)((time - seconds) * 1e9)}};
    return bind_status(L, utimensat(folder, name, times, AT_SYMLINK_NOFOLLOW), NULL);
}

static int at_copy(lua_State *L)
{
    int to = fd_check(L, 1)->number, from = fd_check(L, 2)->number;
    size_t limit = (size_t)luaL_checkinteger(L, 3);
    /* The first shares blocks where it can, but does not cross from one file system to another. */
    ssize_t count = copy_file_range(from, NULL, to, NULL, limit, 0);
    if (count < 0)
        count = sendfile(to, from, NULL, limit);
    if (count < 0)
        return bind_failure(L, errno, NULL);
    lua_pushinteger(L, count);
    return 1;
}

int open_at(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"open", at_open},     {"mkdir", at_mkdir},       {"symlink", at_symlink},
        {"remove", at_remove}, {"rename", at_rename},     {"chmod", at_chmod},
        {"chown", at_chown},   {"set_time", at_set_time}, {"copy", at_copy},
        {NULL, NULL},
    };
    luaL_newlib(L, functions);
    return 1;
}

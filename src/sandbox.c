/* moonpool.sys.sandbox: passes descriptors to and from the sandbox helper. */
#include "fd.h"
#include "sandbox/parcel.h"
#include "support/bind.h"

#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

/* `shape` is 's' for a socket, or 'r' or 'w' for the end of a pipe that we keep. */
static bool connect_ends(char shape, int *ours, int *theirs)
{
    int ends[2];
    int status = shape == 's' ? socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)
                              : pipe2(ends, O_CLOEXEC);
    if (status != 0)
        return false;
    *ours = ends[shape == 'w'];
    *theirs = ends[shape != 'w'];
    fcntl(*ours, F_SETFL, O_NONBLOCK);
    /* Opening /dev/stdout opens the pipe anew, which a sandbox does as another user than root. */
    if (shape != 's')
        fchmod(*theirs, DEFFILEMODE);
    return true;
}

static int sandbox_socket_pair(lua_State *L)
{
    struct fd *ours = fd_push(L);
    struct fd *theirs = fd_push(L);
    theirs->blocking = true;
    if (!connect_ends('s', &ours->number, &theirs->number))
        return bind_failure(L, errno, "cannot make a socket");
    return 2;
}

static int sandbox_hand_over(lua_State *L)
{
    struct fd *socket = fd_check(L, 1);
    char kind = *luaL_checkstring(L, 2);
    const char *shapes = luaL_checkstring(L, 3);
    size_t count = strlen(shapes);
    luaL_argcheck(L, count > 0 && count <= PARCEL_MAX_FDS && shapes[0] != '=', 3, "bad shapes");

    struct fd *ours[PARCEL_MAX_FDS];
    lua_createtable(L, (int)count, 0);
    for (size_t i = 0; i < count; i++) {
        ours[i] = fd_push(L);
        lua_rawseti(L, -2, (lua_Integer)i + 1);
    }

    struct parcel parcel = {.kind = kind};
    for (; parcel.count < count; parcel.count++) {
        char shape = shapes[parcel.count];
        int *theirs = &parcel.fds[parcel.count];
        if (shape == '=' ? (*theirs = fcntl(theirs[-1], F_DUPFD_CLOEXEC, 0)) < 0
                         : !connect_ends(shape, &ours[parcel.count]->number, theirs))
            break;
    }
    bool sent = parcel.count == count && parcel_send(socket->number, &parcel);
    int error = errno;
    parcel_close(&parcel);
    if (sent)
        return 1;

    for (size_t i = 0; i < parcel.count; i++) {
        if (ours[i]->number >= 0)
            close(ours[i]->number);
        ours[i]->number = -1;
    }
    errno = error;
    return fd_again_or_failure(L, socket, EV_WRITE);
}

static int sandbox_receive(lua_State *L)
{
    struct fd *socket = fd_check(L, 1);
    struct fd *received = fd_push(L);
    received->number = parcel_receive_one(socket->number);
    return received->number < 0 ? bind_failure(L, errno, NULL) : 1;
}

static int sandbox_send(lua_State *L)
{
    struct fd *socket = fd_check(L, 1);
    struct parcel parcel = {.count = 1, .fds = {fd_check(L, 2)->number}};
    if (!parcel_send(socket->number, &parcel))
        return bind_failure(L, errno, NULL);
    lua_pushboolean(L, true);
    return 1;
}

static int sandbox_changed(lua_State *L)
{
    struct statx file = {0};
    unsigned wanted = STATX_CTIME | STATX_INO | STATX_BTIME;
    if (statx(AT_FDCWD, bind_c_string(L, 1), AT_SYMLINK_NOFOLLOW, wanted, &file) != 0)
        return 0;
    lua_pushnumber(L, (double)file.stx_ctime.tv_sec + (double)file.stx_ctime.tv_nsec / 1e9);
    /* An inode's number alone is reused at once. */
    const uint64_t identity[] = {file.stx_ino, (uint64_t)file.stx_btime.tv_sec,
                                 file.stx_btime.tv_nsec};
    lua_pushlstring(L, (const char *)identity, sizeof identity);
    return 2;
}

int open_sandbox(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"socket_pair", sandbox_socket_pair}, {"hand_over", sandbox_hand_over},
        {"receive", sandbox_receive},         {"send", sandbox_send},
        {"changed", sandbox_changed},         {NULL, NULL},
    };
    luaL_newlib(L, functions);
    return 1;
}

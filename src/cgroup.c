/* moonpool.sys.cgroup: what a cgroup's own files do not tell. */
#include "support/bind.h"

#include <sys/xattr.h>

/* From version 251, systemd's system manager marks each cgroup that it delegates. */
static int cgroup_is_marked_delegated(lua_State *L)
{
    char mark = 0;
    lua_pushboolean(L,
                    getxattr(bind_c_string(L, 1), "user.delegate", &mark, 1) == 1 && mark == '1');
    return 1;
}

int open_cgroup(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"is_marked_delegated", cgroup_is_marked_delegated},
        {NULL, NULL},
    };
    luaL_newlib(L, functions);
    return 1;
}

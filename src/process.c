/* moonpool.sys.process: trusted children of the host, and facts about the host process. */
#include "fd.h"
#include "support/bind.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_DESCRIPTORS = 16 };

/* Everything is prepared before the fork: curl's resolver threads may hold any lock, so the child
 * makes system calls only. */
struct launch {
    const char *path, *cwd;
    char **argv, **envp;
    int descriptors[MAX_DESCRIPTORS];
    int descriptor_count;
    pid_t host;
    volatile int error; /* The child shares our memory until it execs. */
};

/* The strings stay anchored in the list, and the array in a userdata on the stack. */
static char **string_array(lua_State *L, int list)
{
    luaL_checktype(L, list, LUA_TTABLE);
    size_t count = lua_rawlen(L, list);
    char **array = lua_newuserdatauv(L, (count + 1) * sizeof *array, 0);
    for (size_t i = 0; i < count; i++) {
        luaL_argexpected(L, lua_rawgeti(L, list, (lua_Integer)i + 1) == LUA_TSTRING, list,
                         "list of strings");
        array[i] = (char *)bind_c_string(L, -1);
        lua_pop(L, 1);
    }
    array[count] = NULL;
    return array;
}

static int place_descriptors(const struct launch *launch)
{
    /* Move them all clear first, as one may sit where another has to go. */
    int moved[MAX_DESCRIPTORS];
    for (int i = 0; i < launch->descriptor_count; i++) {
        moved[i] = fcntl(launch->descriptors[i], F_DUPFD_CLOEXEC, MAX_DESCRIPTORS);
        if (moved[i] < 0) {
            errno = errno == EINVAL ? EMFILE : errno; /* the limit is below MAX_DESCRIPTORS */
            return -1;
        }
    }
    for (int i = 0; i < launch->descriptor_count; i++)
        if (dup2(moved[i], i) < 0)
            return -1;

    if (syscall(SYS_close_range, launch->descriptor_count, ~0U, 0) == 0)
        return 0;
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
        return -1;
    for (rlim_t number = (rlim_t)launch->descriptor_count; number < limit.rlim_cur; number++)
        close((int)number);
    return 0;
}

static _Noreturn void become_child(struct launch *launch)
{
    for (int number = 1; number < NSIG; number++)
        sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    sigset_t none;
    sigemptyset(&none);

    /* Its own session keeps the terminal's Ctrl-C away: the host decides what that stops. */
    if (setsid() >= 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == launch->host &&
        place_descriptors(launch) == 0 && (!launch->cwd || chdir(launch->cwd) == 0) &&
        sigprocmask(SIG_SETMASK, &none, NULL) == 0)
        execve(launch->path, launch->argv, launch->envp);
    launch->error = errno;
    _exit(127);
}

/* vfork costs the same whatever the size of our heap, and posix_spawn cannot ask for PDEATHSIG. */
__attribute__((noinline)) static pid_t start(struct launch *launch)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t pid = vfork(); // NOLINT(clang-analyzer-security.insecureAPI.vfork)
    if (pid == 0)
        become_child(launch); // NOLINT(clang-analyzer-unix.Vfork)
    if (pid < 0)
        launch->error = errno;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return pid;
}

static int process_spawn(lua_State *L)
{
    lua_settop(L, 5);
    struct launch launch = {.host = getpid(), .path = bind_c_string(L, 1)};
    launch.argv = string_array(L, 2);
    launch.envp = string_array(L, 3);
    launch.cwd = lua_isnil(L, 5) ? NULL : bind_c_string(L, 5);

    luaL_checktype(L, 4, LUA_TTABLE);
    luaL_argcheck(L, lua_rawlen(L, 4) <= MAX_DESCRIPTORS, 4, "too many descriptors");
    launch.descriptor_count = (int)lua_rawlen(L, 4);
    for (int i = 0; i < launch.descriptor_count; i++) {
        lua_rawgeti(L, 4, i + 1);
        launch.descriptors[i] = fd_check(L, -1)->number;
        lua_pop(L, 1);
    }

    struct fd *exited = fd_push(L);
    pid_t pid = start(&launch);
    if (!launch.error) {
        exited->number = (int)syscall(SYS_pidfd_open, pid, 0);
        launch.error = exited->number < 0 ? errno : 0;
    }
    if (launch.error) {
        if (pid > 0) {
            kill(pid, SIGKILL);
            waitpid(pid, NULL, 0);
        }
        return bind_failure(L, launch.error, launch.path);
    }
    lua_pushinteger(L, pid);
    return 2;
}

static pid_t check_pid(lua_State *L, int index)
{
    lua_Integer pid = luaL_checkinteger(L, index);
    luaL_argcheck(L, pid > 1 && pid == (pid_t)pid, index, "not a child's process id");
    return (pid_t)pid;
}

static int process_reap(lua_State *L)
{
    pid_t pid = check_pid(L, 1);
    int status;
    while (waitpid(pid, &status, 0) < 0)
        if (errno != EINTR)
            return bind_failure(L, errno, NULL);
    lua_pushstring(L, WIFEXITED(status) ? "exit" : "signal");
    lua_pushinteger(L, WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
    return 2;
}

static int process_signal_group(lua_State *L)
{
    static const char *const names[] = {"INT", "TERM", "KILL", NULL};
    static const int numbers[] = {SIGINT, SIGTERM, SIGKILL};
    pid_t pid = check_pid(L, 1);
    kill(-pid, numbers[luaL_checkoption(L, 2, NULL, names)]);
    return 0;
}

static int process_environment(lua_State *L)
{
    lua_newtable(L);
    for (int i = 0; environ[i]; i++) {
        lua_pushstring(L, environ[i]);
        lua_rawseti(L, -2, i + 1);
    }
    return 1;
}

static int process_identity(lua_State *L)
{
    lua_pushinteger(L, getpid());
    lua_pushinteger(L, geteuid());
    lua_pushinteger(L, getegid());
    return 3;
}

static int process_raise_descriptor_limit(lua_State *L)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
        return bind_failure(L, errno, NULL);
    struct rlimit raised = {limit.rlim_max, limit.rlim_max};
    if (setrlimit(RLIMIT_NOFILE, &raised) == 0)
        limit = raised;
    lua_pushinteger(L, (lua_Integer)limit.rlim_cur);
    return 1;
}

int open_process(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"spawn", process_spawn},
        {"reap", process_reap},
        {"signal_group", process_signal_group},
        {"environment", process_environment},
        {"identity", process_identity},
        {"raise_descriptor_limit", process_raise_descriptor_limit},
        {NULL, NULL},
    };
    luaL_newlib(L, functions);
    return 1;
}

/* Under Landlock a draft is a copy at a path of its own. The broker sends there each call that it
 * makes for a path in the real folder, but it can't start a program or change a process's folder.
 * This does those two, as a courtesy: Landlock refuses whatever gets past it.
 *
 * It is a part of the library of retry.c, and does nothing without its two variables. */
#include <dlfcn.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Our own copies, as a program may overwrite its environment. */
static char real[PATH_MAX], copy[PATH_MAX];

/* `path`, or its counterpart in the copy, written to `room`. */
static const char *redirect(const char *path, char room[static PATH_MAX])
{
    size_t length = strlen(real);
    if (length == 0 || strncmp(path, real, length) != 0 || (path[length] && path[length] != '/'))
        return path;
    return snprintf(room, PATH_MAX, "%s%s", copy, path + length) < PATH_MAX ? room : path;
}

static void redirect_search_path(void)
{
    const char *given = getenv("PATH");
    char *folders = given && strstr(given, real) ? strdup(given) : NULL, *result = NULL;
    size_t size;
    FILE *joined = folders ? open_memstream(&result, &size) : NULL;
    for (char *rest = joined ? folders : NULL; rest;) {
        char room[PATH_MAX];
        const char *folder = redirect(strsep(&rest, ":"), room);
        fprintf(joined, "%s%s", folder, rest ? ":" : "");
    }
    if (joined && fclose(joined) == 0)
        setenv("PATH", result, 1);
    free(result);
    free(folders);
}

/* The scripts of a virtual environment name their Python by its real path, and Python finds its
 * packages by the name that it was started under, or by PATH. glibc gives constructors main's
 * arguments. */
__attribute__((constructor)) static void begin(int count, char **arguments)
{
    static char name[PATH_MAX];
    const char *from = getenv("MOONPOOL_REAL_FOLDER"), *to = getenv("MOONPOOL_DRAFT_FOLDER");
    if (!from || !to)
        return;
    snprintf(real, sizeof real, "%s", from);
    snprintf(copy, sizeof copy, "%s", to);
    if (count > 0 && redirect(arguments[0], name) == name)
        arguments[0] = name;
    redirect_search_path();
}

int execve(const char *path, char *const argv[], char *const envp[])
{
    char room[PATH_MAX];
    return (int)syscall(SYS_execve, redirect(path, room), argv, envp);
}

/* The C library's other ways to start a program do not come through the function above. */
int execv(const char *path, char *const argv[])
{
    return execve(path, argv, environ);
}

int execvp(const char *file, char *const argv[])
{
    char room[PATH_MAX];
    return execvpe(redirect(file, room), argv, environ);
}

#define WRAP_SPAWN(name)                                                                           \
    int name(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,              \
             const posix_spawnattr_t *attributes, char *const argv[], char *const envp[])          \
    {                                                                                              \
        char room[PATH_MAX];                                                                       \
        __typeof__(name) *spawn = (__typeof__(name) *)dlsym(RTLD_NEXT, #name);                     \
        return spawn(pid, redirect(path, room), actions, attributes, argv, envp);                  \
    }

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
WRAP_SPAWN(posix_spawn)
WRAP_SPAWN(posix_spawnp)
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

int chdir(const char *path)
{
    char room[PATH_MAX];
    return (int)syscall(SYS_chdir, redirect(path, room));
}

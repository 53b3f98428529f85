/* Preloaded into programs whose calls wait for the warden's supervisor or tripwire. Until that has
 * taken a call up, a signal makes it fail with EINTR. The kernel has no way to prevent this.
 * Programs do not expect it of mkdir or kill, and nothing has been done by then, so these try
 * again.
 *
 * Every argument here is an integer or a pointer, and so travels in a register of its own. That
 * lets one shape of function stand for all, under the C library's name. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/stat.h>

typedef intptr_t word;
typedef word function(word, word, word, word, word);

/* `interrupted` is a test of `result`, of errno and of the arguments a to e. The real function is
 * looked up at the start, since dlsym is not safe in a signal handler. */
#define WRAP(name, interrupted)                                                                    \
    static function *real_##name;                                                                  \
    __attribute__((constructor)) static void find_##name(void)                                     \
    {                                                                                              \
        real_##name = (function *)dlsym(RTLD_NEXT, #name);                                         \
    }                                                                                              \
    function retry_##name __asm__(#name);                                                          \
    word retry_##name(word a, word b, word c, word d, word e)                                      \
    {                                                                                              \
        if (!real_##name) /* called by an earlier constructor */                                   \
            find_##name();                                                                         \
        for (int before = errno;; errno = before) {                                                \
            word result = real_##name(a, b, c, d, e);                                              \
            if (!(interrupted))                                                                    \
                return result;                                                                     \
        }                                                                                          \
    }

#define FAILED ((int)result == -1 && errno == EINTR)
#define GAVE_NULL (result == 0 && errno == EINTR)

/* NOLINTBEGIN(performance-no-int-to-ptr) */

/* Opening a named pipe waits on any host, and a signal is meant to end that. */
static bool never_waits(word dir, word path)
{
    struct stat status;
    bool is_pipe =
        fstatat((int)dir, (const char *)path, &status, 0) == 0 && S_ISFIFO(status.st_mode);
    errno = EINTR;
    return !is_pipe;
}

/* Puts back the end of a template, which a failed attempt has filled in. */
static bool renew(word template, word suffix_length)
{
    static const char blank[] = {'X', 'X', 'X', 'X', 'X', 'X'};
    char *text = (char *)template;
    memcpy(text + strlen(text) - (int)suffix_length - sizeof blank, blank, sizeof blank);
    return true;
}

/* NOLINTEND(performance-no-int-to-ptr) */

#define PLAIN(name) WRAP(name, FAILED)
#define WITH_AT(name) PLAIN(name) PLAIN(name##at)
#define WITH_64(name, interrupted) WRAP(name, interrupted) WRAP(name##64, interrupted)

/* clang-format off */
WITH_64(open, FAILED && never_waits(AT_FDCWD, a))
WITH_64(creat, FAILED && never_waits(AT_FDCWD, a))
WITH_64(openat, FAILED && never_waits(a, b))
WRAP(__open_2, FAILED && never_waits(AT_FDCWD, a))
WRAP(__open64_2, FAILED && never_waits(AT_FDCWD, a))
WRAP(__openat_2, FAILED && never_waits(a, b))
WRAP(__openat64_2, FAILED && never_waits(a, b))
WITH_64(fopen, GAVE_NULL && never_waits(AT_FDCWD, a))
WRAP(opendir, GAVE_NULL)
WITH_64(scandir, FAILED)
WITH_64(tmpfile, GAVE_NULL)
WITH_64(mkstemp, FAILED && renew(a, 0))
WITH_64(mkostemp, FAILED && renew(a, 0))
WITH_64(mkstemps, FAILED && renew(a, b))
WITH_64(mkostemps, FAILED && renew(a, b))
WRAP(mkdtemp, GAVE_NULL && renew(a, 0))
WRAP(sem_open, GAVE_NULL)
PLAIN(sem_unlink) PLAIN(shm_open) PLAIN(shm_unlink)

WITH_AT(mkdir) WITH_AT(mknod) WITH_AT(mkfifo) WITH_AT(symlink) WITH_AT(link) WITH_AT(unlink)
WITH_AT(rename) PLAIN(renameat2) PLAIN(rmdir) PLAIN(remove)

WITH_64(truncate, FAILED) WITH_64(fstat, FAILED) WITH_64(fstatat, FAILED)
PLAIN(chmod) PLAIN(lchmod) WITH_AT(fchmod) PLAIN(chown) PLAIN(lchown) WITH_AT(fchown)
PLAIN(utime) PLAIN(utimes) PLAIN(lutimes) PLAIN(futimes) PLAIN(futimens) PLAIN(utimensat)

PLAIN(kill) PLAIN(killpg) PLAIN(tgkill) PLAIN(raise) PLAIN(sigqueue)
WRAP(pthread_kill, (int)result == EINTR)
PLAIN(setpriority) PLAIN(sched_setaffinity) PLAIN(sched_setparam) PLAIN(sched_setscheduler)

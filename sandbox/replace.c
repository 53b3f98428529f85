#include "replace.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "report.h"
#include "system.h"

enum { BUFFER_SIZE = 1 << 16 };
enum outcome { DONE, CONFLICT, REFUSED };

struct job {
    struct replacement target;
    bool if_same, if_missing;
    struct stat before; /* the target, before its content was compared */
    size_t size;
    int copy;                 /* holds the new content */
    char copy_path[PATH_MAX]; /* empty while it has no name */
};

static void remove_copy(const struct job *job)
{
    if (job->copy_path[0])
        unlink(job->copy_path);
}

/* Like `must`. It tidies up first, as the host may kill us once it has heard of the failure. */
static int check(const struct job *job, long result)
{
    if (result >= 0)
        return (int)result;
    int error = errno;
    remove_copy(job);
    errno = error;
    fail("write %s", job->target.name);
}

static const char *last_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* A path beside the target: up to `kept` bytes of its name, then `ending`. */
static int name_beside(const struct job *job, int kept, const char *ending, char path[PATH_MAX])
{
    const char *name = last_name(job->target.path);
    int folder = (int)(name - job->target.path);
    errno = ENAMETOOLONG;
    int length =
        snprintf(path, PATH_MAX, "%.*s%.*s%s", folder, job->target.path, kept, name, ending);
    return length < PATH_MAX ? 0 : -1;
}

static void open_copy(struct job *job, const char *name)
{
    char path[PATH_MAX];
    check(job, name_beside(job, 0, name, path));
    bool is_new = job->target.file < 0;
    job->copy = open(path, O_RDWR | O_CREAT | O_EXCL, is_new ? DEFFILEMODE : S_IRUSR | S_IWUSR);
    if (job->copy >= 0)
        memcpy(job->copy_path, path, sizeof path);
    else if (!is_new && errno != ENOSPC && errno != EDQUOT)
        job->copy = memfd_create("copy", 0); /* the file may be written, though its folder not */
    check(job, job->copy);
}

static void fill_copy(const struct job *job)
{
    static char buffer[BUFFER_SIZE];
    for (size_t left = job->size; left > 0;) {
        int size = check(job, read(STDIN_FILENO, buffer, left < BUFFER_SIZE ? left : BUFFER_SIZE));
        errno = ECANCELED;
        check(job, size > 0 ? write_all(job->copy, buffer, (size_t)size) : -1);
        left -= (size_t)size;
    }
}

/* Whether the copy could be given the target's owner and mode. */
static bool imitate_target(const struct job *job)
{
    const struct stat *old = &job->before;
    struct stat copy;
    check(job, fstat(job->copy, &copy));
    bool same_owner = copy.st_uid == old->st_uid && copy.st_gid == old->st_gid;
    return (same_owner || fchown(job->copy, old->st_uid, old->st_gid) == 0) &&
           (copy.st_mode == old->st_mode || fchmod(job->copy, old->st_mode & ALLPERMS) == 0);
}

static bool holds_rest_of_input(const struct job *job)
{
    static char expected[BUFFER_SIZE], found[BUFFER_SIZE];
    off_t offset = 0;
    for (int size; (size = check(job, read(STDIN_FILENO, expected, BUFFER_SIZE))); offset += size) {
        if (pread(job->target.file, found, (size_t)size, offset) != size ||
            memcmp(expected, found, (size_t)size) != 0)
            return false;
    }
    return offset == job->before.st_size;
}

/* Whether `path` names the target, just as it was. */
static bool is_untouched(const struct job *job, const char *path)
{
    const struct stat *old = &job->before;
    struct stat now;
    return lstat(path, &now) == 0 && now.st_ino == old->st_ino && now.st_size == old->st_size &&
           now.st_mode == old->st_mode && now.st_mtim.tv_sec == old->st_mtim.tv_sec &&
           now.st_mtim.tv_nsec == old->st_mtim.tv_nsec;
}

static enum outcome create(const struct job *job)
{
    const char *path = job->target.path;
    if (job->if_missing) {
        if (renameat2(AT_FDCWD, job->copy_path, AT_FDCWD, path, RENAME_NOREPLACE) == 0)
            return DONE;
        if (access(path, F_OK) == 0)
            return CONFLICT;
    }
    check(job, rename(job->copy_path, path));
    return DONE;
}

/* The target's name goes first, so that the last thing that watchers hear of it is its return. */
static int exchange(const struct job *job)
{
    return renameat2(AT_FDCWD, job->target.path, AT_FDCWD, job->copy_path, RENAME_EXCHANGE);
}

/* No rename takes a condition, and editors take no lock. Where the file system can exchange two
 * files, we can at least look at what we took away, and put it back if it was saved just then. */
static enum outcome take_name(const struct job *job)
{
    if (job->if_same && !is_untouched(job, job->target.path))
        return CONFLICT;
    if (!job->if_same || exchange(job) < 0)
        return rename(job->copy_path, job->target.path) == 0 ? DONE : REFUSED;
    if (is_untouched(job, job->copy_path))
        return DONE;
    must(exchange(job), "put back %s, which another program has just saved", job->target.name);
    return CONFLICT;
}

/* Writes the bytes from `start` to `end` of the content at their place in the target. */
static int put(const struct job *job, const char *content, size_t start, size_t end)
{
    if (start >= end)
        return 0;
    if (lseek(job->target.file, (off_t)start, SEEK_SET) < 0)
        return -1;
    return write_all(job->target.file, content + start, end - start);
}

static enum outcome overwrite(struct job *job)
{
    const char *content =
        job->size ? mmap(NULL, job->size, PROT_READ, MAP_SHARED, job->copy, 0) : "";
    check(job, content == MAP_FAILED ? -1 : 0);
    /* A kill from here on may leave the target torn. Under another name the copy is not cleared
     * away as a leftover, so the content is not lost. */
    char kept[PATH_MAX];
    if (job->copy_path[0] && name_beside(job, 200, last_name(job->copy_path), kept) == 0 &&
        rename(job->copy_path, kept) == 0)
        memcpy(job->copy_path, kept, sizeof kept);
    if (job->if_same && !is_untouched(job, job->target.path))
        return CONFLICT;

    /* What needs new room goes first, as it can be taken back. */
    int file = job->target.file;
    size_t old_size = (size_t)job->before.st_size;
    if (put(job, content, old_size, job->size) < 0) {
        int error = errno;
        check(job, ftruncate(file, job->before.st_size));
        errno = error;
        check(job, -1);
    }
    if (put(job, content, 0, job->size < old_size ? job->size : old_size) < 0 ||
        (job->size < old_size && ftruncate(file, (off_t)job->size) < 0) || fsync(file) < 0)
        fail("finish writing %s, which is now damaged%s%s", job->target.name,
             job->copy_path[0] ? "; its new content is in " : "", last_name(job->copy_path));
    return DONE;
}

static enum outcome commit(struct job *job, bool in_place)
{
    if (job->target.file < 0)
        return job->if_same ? CONFLICT : create(job);
    check(job, fstat(job->target.file, &job->before));
    if (job->if_missing || (job->if_same && !holds_rest_of_input(job)))
        return CONFLICT;
    bool can_stand_in =
        !in_place && job->copy_path[0] && job->before.st_nlink <= 1 && imitate_target(job);
    enum outcome outcome = can_stand_in ? take_name(job) : REFUSED;
    return outcome == REFUSED ? overwrite(job) : outcome;
}

bool replace_file(const struct replacement *target, const struct message *request)
{
    struct job job = {
        .target = *target,
        .if_same = message_find(request, "if_same"),
        .if_missing = message_find(request, "if_missing"),
        .size = message_number(request, "size"),
    };
    const struct record *temporary = message_find(request, "temporary");
    errno = EINVAL;
    if (!temporary)
        fail("write %s", target->name);
    signal(SIGXFSZ, SIG_IGN);
    open_copy(&job, temporary->value);
    fill_copy(&job);
    check(&job, fsync(job.copy)); /* or a power cut could leave the name with no content */
    enum outcome outcome = commit(&job, message_find(request, "in_place"));
    remove_copy(&job);
    return outcome == DONE;
}

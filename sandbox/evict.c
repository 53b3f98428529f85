#include "evict.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guard.h"
#include "report.h"
#include "system.h"
#include "witness.h"
#include "written.h"

#define ASIDE ".refused-"

enum { MAX_DEPTH = 16, MAX_REPORTS = 32 };

static int64_t vetted; /* every reserved name that had appeared by then has been dealt with */
static unsigned moves; /* since the host last listened; a full socket would stop the warden */

/* A file that the warden is about to change, as its folder and its name there. */
struct entry {
    int dir;
    const char *name;
    mode_t dir_mode; /* to put back, or 0 */
    int64_t opened;
};

/* Without namespaces we have only the owner's rights, which a command may have taken away. */
static bool open_entry(struct entry *entry, const struct share *share, const char *path)
{
    const char *slash = strrchr(path, '/');
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s", slash ? (int)(slash - path) : 1, slash ? path : ".");
    *entry = (struct entry){
        .dir = guard_open(share->visible, folder),
        .name = slash ? slash + 1 : path,
        .opened = witness_earliest_stamp(),
    };
    struct stat status;
    if (entry->dir >= 0 && fstat(entry->dir, &status) == 0 && !(status.st_mode & S_IWUSR) &&
        change_mode(entry->dir, status.st_mode | S_IWUSR) == 0)
        entry->dir_mode = status.st_mode;
    return entry->dir >= 0;
}

static void close_entry(const struct entry *entry)
{
    if (entry->dir_mode)
        change_mode(entry->dir, entry->dir_mode);
    close(entry->dir);
    witness_note_own_change(entry->opened);
}

/* Random, so that a command cannot take it first. */
static void choose_name(char aside[NAME_MAX + 1], const char *name)
{
    unsigned suffix = 0;
    must(getrandom(&suffix, sizeof suffix, 0), "choose a name");
    snprintf(aside, NAME_MAX + 1, "%.200s" ASIDE "%08x", name, suffix);
}

static void escape(char *escaped, size_t size, const char *text)
{
    size_t length = 0;
    for (; *text && length + sizeof "%XX" <= size; text++) {
        if (strchr("%\t\n", *text))
            length += (size_t)snprintf(escaped + length, size - length, "%%%02X", *text);
        else
            escaped[length++] = *text;
    }
    escaped[length] = '\0';
}

static void report_move(const struct share *share, const char *path, const char *aside)
{
    char old[PATH_MAX + PATH_MAX / 2], top[PATH_MAX], name[3 * NAME_MAX + 1];
    escape(top, sizeof top, share->path);
    escape(old, sizeof old, path);
    escape(name, sizeof name, aside);
    if (++moves <= MAX_REPORTS)
        report("moved %s/%s\t%s", top, old, name);
}

void evict_report_rest(void)
{
    if (moves > MAX_REPORTS)
        report("unlisted %u", moves - MAX_REPORTS);
    moves = 0;
}

/* Does nothing to a folder, or where commands could have made no file: on a read-only mount. */
static void move_aside(const struct share *share, const char *path)
{
    struct entry entry;
    if (!open_entry(&entry, share, path))
        return;
    char aside[NAME_MAX + 1];
    choose_name(aside, entry.name);
    struct stat status;
    int found =
        attempt(fstatat(entry.dir, entry.name, &status, AT_SYMLINK_NOFOLLOW), "examine %s", path);
    if (found == 0 && !S_ISDIR(status.st_mode)) {
        if (renameat(entry.dir, entry.name, entry.dir, aside) == 0)
            report_move(share, path, aside);
        else if (errno != ENOENT && errno != EROFS)
            fail("move %s out of the way", path);
    }
    close_entry(&entry);
}

/* Git does not run its sample hooks, and nothing loads a file that has been moved aside. */
static bool is_inert(const struct dirent *entry)
{
    const char *dot = strrchr(entry->d_name, '.');
    if (!dot || entry->d_type == DT_DIR)
        return false;
    return strncmp(dot, ASIDE, strlen(ASIDE)) == 0 ||
           (entry->d_type != DT_LNK && strcmp(dot, ".sample") == 0);
}

static bool vet(const struct sandbox *sandbox, const struct share *share, const char *path,
                bool is_secret, int depth);

/* NOLINTNEXTLINE(misc-no-recursion): MAX_DEPTH bounds it. */
static void vet_folder(const struct sandbox *sandbox, const struct share *share, const char *path,
                       int depth)
{
    int dir = attempt(open_resolved(share->visible, path, O_RDONLY | O_DIRECTORY,
                                    RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS),
                      "list %s", path);
    if (dir < 0)
        return;
    DIR *entries = fdopendir(dir);
    if (!entries)
        fail("list %s", path);
    for (const struct dirent *entry; (entry = readdir(entries));) {
        const char *name = entry->d_name;
        char inner[PATH_MAX];
        if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0 && !is_inert(entry) &&
            snprintf(inner, sizeof inner, "%s/%s", path, name) < (int)sizeof inner)
            vet(sandbox, share, inner, false, depth + 1);
    }
    closedir(entries);
}

/* A command may be swapping names meanwhile, so this guards the very file that it has judged.
 * One that is frozen has been cleared before, or lies in a share that is read-only. */
static void vet_file(const struct sandbox *sandbox, const struct share *share, int file,
                     const char *path, bool hides)
{
    if (guard_is_frozen(file) || witness_clears(sandbox, file, share->visible, path, vetted)) {
        if (hides)
            guard_hide(sandbox, file, path);
        else
            guard_freeze(file, path);
        return;
    }
    move_aside(share, path);
    if (hides) {
        guard_hide(sandbox, file, path);  /* it may be the user's all the same */
        guard_thaw(sandbox, share, path); /* if it has been put back, it must not look cleared */
    }
}

/* False, with errno set, if nothing is there. */
/* NOLINTNEXTLINE(misc-no-recursion): MAX_DEPTH bounds it. */
static bool vet(const struct sandbox *sandbox, const struct share *share, const char *path,
                bool is_secret, int depth)
{
    int file = guard_open(share->visible, path);
    if (file < 0)
        return false;
    struct stat status;
    must(fstat(file, &status), "examine %s", path);
    if (!S_ISDIR(status.st_mode))
        vet_file(sandbox, share, file, path, is_secret && !S_ISLNK(status.st_mode));
    else if (!is_secret && !guard_is_frozen(file) && depth < MAX_DEPTH)
        vet_folder(sandbox, share, path, depth);
    close(file);
    return true;
}

/* A link on the way could lead anywhere, so it stands for the file. */
static void vet_reservation(const struct sandbox *sandbox, const struct record *reservation)
{
    const struct share *share = guard_share(sandbox, reservation);
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", reservation->path);
    while (!vet(sandbox, share, path, record_is(reservation, "evict-secret"), 0)) {
        char *slash = strrchr(path, '/');
        if (errno != ELOOP || !slash)
            return;
        *slash = '\0';
    }
}

void evict_reserve(struct sandbox *sandbox, struct message *order)
{
    int64_t listed = (int64_t)message_number(order, "reserve");
    vetted = listed < vetted ? listed : vetted;
    message_free(&sandbox->reservations);
    sandbox->reservations = *order;
    *order = (struct message){0};
}

void evict_reserved(const struct sandbox *sandbox)
{
    if (sandbox->root < 0)
        return;
    int64_t began = witness_earliest_stamp();
    FOR_EACH_RECORD(reservation, &sandbox->reservations)
    {
        if (record_is(reservation, "evict") || record_is(reservation, "evict-secret"))
            vet_reservation(sandbox, reservation);
    }
    vetted = began;
}

/* Whether a regular file holds just `text`. If so, leaves its mode in `mode`. */
static bool holds(const struct entry *entry, const char *text, mode_t *mode)
{
    int flags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
    int fd = attempt(openat(entry->dir, entry->name, flags), "read %s", entry->name);
    if (fd < 0)
        return false;
    size_t size = strlen(text);
    char *content = allocate(size + 1, 1);
    struct stat status = {0};
    bool same = fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
                read(fd, content, size + 1) == (ssize_t)size && memcmp(content, text, size) == 0;
    *mode = status.st_mode & ACCESSPERMS;
    free(content);
    close(fd);
    return same;
}

static bool replace(const struct entry *entry, const char *text, mode_t mode)
{
    char draft[NAME_MAX + 1];
    choose_name(draft, entry->name);
    int fd = openat(entry->dir, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return false;
    written_note_file(fd);
    bool replaced = write_all(fd, text, strlen(text)) == 0 && fchmod(fd, mode) == 0 &&
                    fsync(fd) == 0 && renameat(entry->dir, draft, entry->dir, entry->name) == 0;
    close(fd);
    if (!replaced)
        unlinkat(entry->dir, draft, 0);
    return replaced;
}

/* False if it could not be done, as on a full disk. A file that has changed again is left to
 * whoever changed it: that is the user, or a sandbox that has yet to be searched after. */
static bool rewrite(const struct share *share, const char *path, const struct message *order)
{
    const struct record *old = message_find(order, "old"), *new = message_find(order, "new");
    struct entry entry;
    if (!old || !new || !open_entry(&entry, share, path))
        return false;
    mode_t mode = 0;
    bool is_current = holds(&entry, old->value, &mode);
    bool replaced = is_current && replace(&entry, new->value, mode);
    if (replaced)
        report("disarmed %llu", (unsigned long long)message_number(order, "ticket"));
    close_entry(&entry);
    return replaced || !is_current;
}

static bool is_users_or_gone(const struct sandbox *sandbox, const struct record *part,
                             int64_t since)
{
    int top = guard_share(sandbox, part)->visible;
    int file = guard_open(top, part->path);
    if (file < 0)
        return errno == ENOENT;
    bool cleared = witness_clears(sandbox, file, top, part->path, since);
    close(file);
    return cleared;
}

void evict_disarm(const struct sandbox *sandbox, const struct message *order)
{
    int64_t since = (int64_t)message_number(order, "disarm");
    bool cleared = true;
    FOR_EACH_RECORD(part, order)
    {
        if (cleared && (record_is(part, "file") || record_is(part, "via")))
            cleared = is_users_or_gone(sandbox, part, since);
    }
    const struct record *file = message_find(order, "file");
    if (cleared || !file)
        return;

    const struct share *share = guard_share(sandbox, file);
    /* A repository that took the place of a guarded one has been frozen in its stead. */
    guard_thaw(sandbox, share, file->path);
    if (!rewrite(share, file->path, order))
        move_aside(share, file->path);
}

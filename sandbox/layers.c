#include "layers.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "report.h"
#include "system.h"

enum { MAX_DEPTH = 512 }; /* each level takes a descriptor */

struct entry {
    int dir;
    const char *name;
    const char *path; /* from the top of the layer */
    int folder;       /* itself, if it is a folder that can be opened, or -1 */
};

typedef void visitor(const struct entry *entry, FILE *output);

/* It may be no folder, or have gone. One that is closed to us is closed to commands too. */
static int open_folder(int dir, const char *name, const char *path)
{
    int folder = openat(dir, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder < 0 && (errno == ENOTDIR || errno == ELOOP || errno == ENOENT || errno == EACCES))
        return -1;
    return must(folder, "open %s", path);
}

/* Closes `folder`. `prefix` is its path with a slash, or "" at the top. */
/* NOLINTNEXTLINE(misc-no-recursion): MAX_DEPTH bounds it. */
static void walk(int folder, const char *prefix, int depth, visitor *visit, FILE *output)
{
    errno = 0;
    if (depth > MAX_DEPTH)
        fail("follow folders that are nested more than %d deep", MAX_DEPTH);
    DIR *names = fdopendir(folder);
    if (!names)
        fail("list ./%s", prefix);
    for (const struct dirent *found; errno = 0, (found = readdir(names));) {
        if (is_dots(found->d_name))
            continue;
        char *path = allocate(strlen(prefix) + strlen(found->d_name) + sizeof "/", 1);
        char *end = stpcpy(stpcpy(path, prefix), found->d_name);
        struct entry entry = {folder, found->d_name, path, -1};
        if (found->d_type == DT_DIR || found->d_type == DT_UNKNOWN)
            entry.folder = open_folder(folder, entry.name, path);
        visit(&entry, output);
        if (entry.folder >= 0) {
            *end = '/';
            walk(entry.folder, path, depth + 1, visit, output);
        }
        free(path);
    }
    if (errno != 0 && errno != ENOENT)
        fail("list ./%s", prefix);
    closedir(names);
}

static void survey_entry(const struct entry *entry, FILE *unused)
{
    (void)unused;
    struct statx status;
    int flags = AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT;
    if (statx(entry->dir, entry->name, flags, STATX_UID | STATX_GID, &status) < 0) {
        must(errno == ENOENT ? 0 : -1, "examine %s", entry->path);
        return;
    }
    errno = 0;
    bool is_top = strcmp(entry->name, ".") == 0;
    if (!is_top && (status.stx_attributes & STATX_ATTR_MOUNT_ROOT))
        fail("show %s in an overlay, as it is a mount", entry->path);
    if (status.stx_uid != HOLDER_ID || status.stx_gid != HOLDER_ID)
        fail("change %s in an overlay, as it has another owner or group", entry->path);
}

void layers_survey(const char *lower)
{
    int top = must(open(lower, O_RDONLY | O_DIRECTORY | O_CLOEXEC), "open the workspace");
    survey_entry(&(struct entry){top, ".", "the workspace", top}, NULL);
    walk(top, "", 0, survey_entry, NULL);
}

static bool is_opaque(const struct entry *entry)
{
    char value = '\0';
    if (fgetxattr(entry->folder, "user.overlay.opaque", &value, 1) < 0 && errno != ENODATA)
        fail("examine %s", entry->path);
    return value == 'y';
}

static void list_entry(const struct entry *entry, FILE *output)
{
    bool shows_lower = entry->folder >= 0 && !is_opaque(entry);
    must(fprintf(output, "%c%s%c", shows_lower ? 'c' : 'r', entry->path, '\0'), "list the draft");
}

void layers_list_upper(const char *upper, int output)
{
    FILE *records = fdopen(output, "w");
    if (!records)
        fail("list the draft");
    int top = must(open(upper, O_RDONLY | O_DIRECTORY | O_CLOEXEC), "open the draft");
    walk(top, "", 0, list_entry, records);
    must(fflush(records), "list the draft");
}

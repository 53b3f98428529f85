#include "landlock.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/landlock.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "report.h"

/* Newer than the headers that we may be built with. */
enum {
    REFER = 1 << 13,        /* version 2 */
    TRUNCATE = 1 << 14,     /* version 3 */
    IOCTL_DEV = 1 << 15,    /* version 5 */
    RESOLVE_UNIX = 1 << 16, /* version 9: sockets that were bound outside the domain */
    SCOPE_ABSTRACT_SOCKETS = 1 << 0,
    SCOPE_SIGNALS = 1 << 1, /* both version 6 */
};

struct ruleset {
    uint64_t files, network, scopes;
};

enum {
    READ_FILE = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_EXECUTE,
    ANY_ON_FILE = READ_FILE | LANDLOCK_ACCESS_FS_WRITE_FILE | TRUNCATE | IOCTL_DEV,
    MAKE_DEVICE = LANDLOCK_ACCESS_FS_MAKE_CHAR | LANDLOCK_ACCESS_FS_MAKE_BLOCK,
};

static const uint64_t granted_rights[] = {
    [LANDLOCK_LIST] = LANDLOCK_ACCESS_FS_READ_DIR,
    [LANDLOCK_READ] = LANDLOCK_ACCESS_FS_READ_DIR | READ_FILE,
    [LANDLOCK_DEVICE] = LANDLOCK_ACCESS_FS_READ_DIR | ANY_ON_FILE,
    [LANDLOCK_WRITE] = ~(uint64_t)(MAKE_DEVICE | RESOLVE_UNIX),
};

int landlock_version(void)
{
    static int version;
    if (version == 0)
        version =
            attempt(syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION),
                    "ask for Landlock's version");
    return version;
}

static uint64_t known_rights(void)
{
    int version = landlock_version();
    uint64_t newest = version >= 9   ? RESOLVE_UNIX
                      : version >= 5 ? IOCTL_DEV
                      : version >= 3 ? TRUNCATE
                                     : REFER;
    return 2 * newest - 1;
}

int landlock_create(enum landlock_scope scope)
{
    struct ruleset ruleset = {.files = known_rights()};
    if (scope == LANDLOCK_SCOPED && landlock_version() >= 6)
        ruleset.scopes = SCOPE_ABSTRACT_SOCKETS | SCOPE_SIGNALS;
    return must(syscall(SYS_landlock_create_ruleset, &ruleset, sizeof ruleset, 0),
                "create Landlock rules");
}

void landlock_allow(int rules, const char *path, enum landlock_grant grant)
{
    int fd = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 && (errno == ENOENT || errno == EACCES))
        return;
    struct stat status = {0};
    must(fd < 0 ? -1 : fstat(fd, &status), "open %s", path);
    struct landlock_path_beneath_attr rule = {
        .allowed_access = granted_rights[grant] & known_rights(),
        .parent_fd = fd,
    };
    if (!S_ISDIR(status.st_mode))
        rule.allowed_access &= ANY_ON_FILE;
    must(syscall(SYS_landlock_add_rule, rules, LANDLOCK_RULE_PATH_BENEATH, &rule, 0),
         "allow access to %s", path);
    close(fd);
}

void landlock_enforce(int rules)
{
    must(syscall(SYS_landlock_restrict_self, rules, 0), "enforce Landlock rules");
    close(rules);
}

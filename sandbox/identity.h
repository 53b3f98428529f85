/* Who a sandbox is, on the host and inside. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* The host's user and group for sandboxes that root starts. Distributions leave it unassigned,
 * while "nobody" is shared with services that could then reach into the sandbox. */
enum { UNPRIVILEGED_ID = 65529 };

struct identity {
    uid_t uid;
    gid_t gid;
};

/* Whether we are the machine's root, whatever a user namespace calls us. */
bool identity_is_real_root(void);

/* Changes user and groups but keeps capabilities. Returns -1 on failure. */
int identity_assume(struct identity identity);

/* Maps one user and group in the new user namespace of `process`, a folder of /proc. */
int identity_map(const char *process, struct identity inside, struct identity outside);

/* A user namespace for mounts that show files of `owner` as belonging to `user`, or -1. */
int identity_translation(struct identity owner, struct identity user);

/* A user namespace that maps one user, and root as itself, or -1. No command may run in it. */
int identity_beside_root(struct identity inside, struct identity outside);

/* Gives up every capability, and every way to gain one. */
void identity_drop_privileges(void);

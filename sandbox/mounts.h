/* Mounts as descriptors, which no swapped link can redirect. Each returns -1 on failure. */
#pragma once

#include <linux/mount.h>
#include <stdint.h>

/* A detached copy of the tree at `path` (of `dir` itself if that is ""), submounts included. */
int mount_clone(int dir, const char *path);

/* A detached new file system. `options` holds names and values in turn, and ends in NULL.
 * The value of a flag is NULL. */
int mount_create(const char *type, const char *const options[], unsigned attributes);

/* Sets attributes on a whole tree, and cuts it off from mounts that the host makes later. */
int mount_restrict(int tree, uint64_t attributes);

/* Makes one mount read-only, and leaves its submounts as they are. */
int mount_seal(int mount);

/* Makes later mounts under this one show in its copies too. */
int mount_propagate(int mount);

/* Shows the owners in a detached tree as the user namespace `users` maps them. */
int mount_map_owners(int tree, int users);

/* Has a mount's file system forget every name that it has looked up, but for those in use. */
int mount_forget(int mount);

int mount_attach(int tree, int target);

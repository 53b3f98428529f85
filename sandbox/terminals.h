/* Pseudo-terminals for a sandbox without a /dev/pts of its own. They are the host's, so Landlock
 * allows none, and the broker opens only those that it has made for this sandbox. */
#pragma once

#include <stdbool.h>

/* Whether `path` is /dev/ptmx, or the other end of a terminal that came from it. */
bool terminals_include(const char *path);

/* Opens such a path. Returns -1 and sets errno on failure. */
int terminals_open(const char *path, int flags);

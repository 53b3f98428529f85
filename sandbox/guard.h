/* Guards on files in shared folders. In each record, `value` names a share by its path in the
 * sandbox, and `path` is relative to that share and free of symbolic links.
 *
 * Without namespaces the broker enforces them instead. */
#pragma once

#include "sandbox.h"

/* Puts back whichever of these guards is not in place. The host's editor or git undoes one
 * whenever it replaces a file by renaming.
 *
 *   pin      cannot be renamed or removed
 *   freeze   nor changed, nor can anything in it
 *   hide     and a file reads as blank lines, and a folder cannot be opened */
void guard_cover(const struct sandbox *sandbox);

/* These guard a file from `guard_open`, wherever it is by now. `path` is for messages. */
void guard_freeze(int file, const char *path);
void guard_hide(const struct sandbox *sandbox, int file, const char *path);

/* Lifts the guard that freezes a file or its folder, until the next `guard_cover`. */
void guard_thaw(const struct sandbox *sandbox, const struct share *share, const char *path);

/* Moves the change time of each "file" into a later second, which is all that git compares. */
void guard_restamp(const struct sandbox *sandbox, const struct message *order);

const struct share *guard_share(const struct sandbox *sandbox, const struct record *guard);

/* Opens a file as a path only, or returns -1 if it is gone or out of reach. */
int guard_open(int dir, const char *path);

/* Whether commands see this file on a read-only mount. */
bool guard_is_frozen(int file);

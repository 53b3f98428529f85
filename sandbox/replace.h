/* Replaces a file's content all at once or not at all.
 *
 * The content first goes, whole, into a temporary file beside it, which then takes its name. Where
 * a new file could not stand for the old one, as when that has a second name or another owner, the
 * content is copied over the old instead, once it is known to fit. */
#pragma once

#include <stdbool.h>

#include "message.h"

enum { REPLACE_CONFLICT = 2 }; /* the exit status when a condition below does not hold */

struct replacement {
    const char *name; /* for messages */
    const char *path; /* whose last name is not a link */
    int file;         /* open for writing, or -1 if there is none yet */
};

/* Takes these records from `request`:
 *
 *   size N           the content is the first N bytes of stdin
 *   temporary NAME   a name that no file has
 *   in_place         the host knows that the file must stay the same one
 *   if_same          only if the file holds just what follows the content on stdin
 *   if_missing       only if there is no such file
 *
 * False, with nothing changed, if the condition does not hold. It is checked last of all. */
bool replace_file(const struct replacement *target, const struct message *request);

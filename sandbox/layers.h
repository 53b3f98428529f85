/* Walks the two layers of an overlay for its holder. No link is followed, and failure is fatal. */
#pragma once

/* The holder's user and group, in its namespace. Any other shows there as 65534, or as root. */
enum { HOLDER_ID = 1000 };

/* Fails at the first thing in `lower` that the overlay would not show as it is, or could not copy
 * in order to change it: a mount, or a file whose owner or group is not ours. */
void layers_survey(const char *lower);

/* Writes a record for every name in `upper` to `output`: a letter, the path and a NUL. The letter
 * is 'c' for a folder through which the lower one still shows, and otherwise 'r' for "replaced". */
void layers_list_upper(const char *upper, int output);

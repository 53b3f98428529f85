/* Makes harmless what a command may have planted in a shared folder. It touches only what the
 * witness does not clear, never moves a folder, and loses nothing. Records name files as in
 * guard.h.
 *
 * Each renaming is reported as "moved PATH<tab>NAME": the old path in the sandbox and the new name,
 * with %, tab and newline as %XX. Past the first few, "unlisted COUNT" stands for the rest. */
#pragma once

#include "sandbox.h"

/* Takes over the order "reserve TIME", which lists names that were missing at that time:
 *
 *   absent        the first missing name on the way, which the broker refuses to make
 *   evict         the whole path
 *   evict-secret  the same, of a file that is to be hidden */
void evict_reserve(struct sandbox *sandbox, struct message *order);

/* No mount can guard a name that does not exist. So if one has come to, this guards each file there
 * that is the user's, and renames the others. */
void evict_reserved(const struct sandbox *sandbox);

/* Obeys the order "disarm TIME", about a hazard that has appeared since that time:
 *
 *   file     what to rename
 *   via      any other file that makes it a hazard; if all of them are the user's, nothing is done
 *   old new  rewrite it instead, if it still holds `old`, and report "disarmed TICKET"
 *   ticket */
void evict_disarm(const struct sandbox *sandbox, const struct message *order);

void evict_report_rest(void);

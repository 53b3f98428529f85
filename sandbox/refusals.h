/* The guards for which the broker has refused a change, so that a result can name them. */
#pragma once

#include "place.h"

/* Does nothing unless a guard applies to `place`. */
void refusals_note(const struct place *place);

/* Reports "refused GUARD PATH" for the first few since the last time. They wait until the host
 * asks, because a command could cause lines without end, and a full socket would stop the warden.
 */
void refusals_report(void);

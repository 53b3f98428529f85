/* The host keeps each command's time. The warden keeps a little more, in case the host cannot. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "sandbox.h"
#include "tree.h"

struct backstop {
    int64_t deadline, last_chance; /* as from now_ms */
    int64_t allowance;             /* in milliseconds */
};

/* Allows at least this long from now on. 0 means no limit. */
void backstop_extend(struct backstop *backstop, uint64_t seconds);

/* Whether time is up. A command that may be waiting for a busy host to feed or read its pipes
 * gets its time again, for up to ten minutes. One whose host is stopped does not. */
bool backstop_is_due(struct backstop *backstop, const struct sandbox *sandbox,
                     const struct pids *processes);

/* The broker's part that opens files. */
#pragma once

#include "call.h"

/* Takes hold of the plan's "preload" file `value`, to serve as `path`. The sandbox's user may be
 * unable to reach or read it, so call this before becoming that user. */
void opening_prepare(const struct message *plan);

/* Answers as `broker_perform` does. */
int opening_perform(struct call *call, const char *path);

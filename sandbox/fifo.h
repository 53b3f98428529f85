/* Opens a named pipe in a share for writing, which may mean waiting for a reader. */
#pragma once

#include "call.h"

/* Answers as `broker_perform` does. The pipe is the call's first place. */
int fifo_open(const struct call *call);

/* Copies a file out of the workspace or into it, with no more rights than a command has. */
#pragma once

#include <stdnoreturn.h>

#include "message.h"

/* The request's first record names the file, as `path` under the folder `value`:
 *
 *   read    copy it to stdout
 *   write   make the folders that it needs, and replace it as replace.h describes
 *
 * A `name` record says what to call it in messages. */
noreturn void transfer_main(const struct message *request);

/* What a command leaves behind may still be passing its output on, as the `tee` of
 * `exec > >(tee log)` is. The keeper lets that finish, and does not wait for a daemon. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "command.h"

/* Names a pipe without holding it open. All zero for anything else. */
struct pipe_id {
    dev_t device;
    ino_t inode;
};

struct streams {
    struct pipe_id input, output, errors;
};

struct streams streams_of(const int fds[COMMAND_FD_COUNT]);

/* Waits, for two seconds at most, until nothing that the command left is about to write to
 * its streams. False if the host, on `channel`, will wait no longer. */
bool drain(int proc, const struct streams *streams, int channel);

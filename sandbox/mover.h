/* An ordinary user's overlay refuses, with EXDEV, to rename a folder that is in its lower layer.
 * `mv` then copies, but `git mv` and most programs fail. So the tripwire holds every rename in a
 * sandbox that can write to an overlay, while the mover puts an equal folder that is wholly in the
 * upper layer in the place of such a one. The call then goes on, and the kernel judges it as ever.
 *
 * The mover is a process of its own, so that the warden enforces limits while files are copied. It
 * is outside the pid namespace, where no command can see it, but it works through the sandbox's
 * mounts: a folder that holds anything guarded stays as it is, and nothing hidden is copied. Its
 * copies are not charged to the disk limit: a file is copied once, so the folder's size bounds
 * them. */
#pragma once

#include <linux/seccomp.h>

#include "sandbox.h"

/* In the warden, once the file tree is built and before there is a pid namespace.
 * Only a sandbox that can write to an overlay gets a mover. */
void mover_start(struct sandbox *sandbox);

/* Gives it the tripwire's descriptor, with which to answer calls. */
void mover_listen(int listener);

/* Whether there is a mover, and it needs to see the system call of this number. */
bool mover_wants(int number);

/* Whether the mover will answer this held call. Never waits. */
bool mover_take(const struct seccomp_notif *call);

/* Once the commands have gone: waits, so that no folder is left half moved. */
void mover_stop(void);

/* The holder keeps the one overlayfs mount of a draft. All of the draft's sandboxes get a copy of
 * that mount, since two mounts of one upper folder would not see each other's changes.
 *
 * It reads a plan, and reports "ready", or "unsupported ..." where overlayfs cannot serve.
 *
 *   lower     the user's folder
 *   home      a private folder for the upper layer
 *   volatile  if that will never be mounted again. Otherwise overlayfs waits for the disk whenever
 *             it copies a file up, and syncs the whole file system when it is unmounted.
 *
 * Its second socket is the tether, which the host shares with the wardens and with no command.
 * A request on it is a parcel that holds a socket for the answer, and is of one of these kinds:
 *
 *   m  mount     a parcel with a detached copy of the mount
 *   r  refresh   forget what was seen of the lower folder, and say "done"
 *   s  survey    say "done", or why commands would notice the overlay (see layers.h)
 *   t  touched   list the upper layer (see layers.h), and say "done"
 *
 * Nothing is ever sent back on the tether itself. It turns readable when the host has let go of
 * the holder, and each warden then ends its sandbox. The holder keeps `home` locked until the last
 * has gone, so that nobody mounts it a second time. */
#pragma once

#include <stdnoreturn.h>

/* The host's sockets are at CONTROL_FD and, for the tether, COMMANDS_FD. */
noreturn void holder_main(void);

/* A warden's one request. It waits for the answer, and failure is fatal. */
int holder_fetch_mount(int tether);

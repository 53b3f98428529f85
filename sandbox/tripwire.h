/* Lets the witness hear of writes where commands make them on their own: under namespaces and
 * gVisor, with a writable share. A second filter holds each such call until the warden has noted
 * it. It refuses nothing.
 *
 * A signal can interrupt a call that is held. Programs expect that of an open, but not of a
 * rename or a link, so those are held only under gVisor, whose own processes retry. On an overlay
 * renames are held all the same, for the mover. */
#pragma once

#include "sandbox.h"

/* Finds out by laying one that holds nothing, so it is for a process that is about to end. */
bool tripwire_can_be_laid(void);

/* In the warden before the runner exists, in the runner, and in the warden again. */
void tripwire_prepare(const struct sandbox *sandbox);
void tripwire_lay(const struct sandbox *sandbox);
void tripwire_attach(const struct sandbox *sandbox);

/* Readable when a call is held, and then the warden must answer. -1 if there is no tripwire. */
int tripwire_descriptor(void);
void tripwire_answer(const struct sandbox *sandbox);

/* A write that is killed cannot remove its temporary file, so the warden does. */
#pragma once

#include "sandbox.h"

/* Removes the workspace's file that a `leftover` order names in its `path`, if it is there. */
void leftover_remove(const struct sandbox *sandbox, const struct message *order);

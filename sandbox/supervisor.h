/* Answers the system calls that the filter of the "landlock" isolation sends to the warden. */
#pragma once

#include <linux/seccomp.h>

#include "sandbox.h"

/* Answers that are neither a result nor a negative errno. */
enum {
    PROCEED = INT32_MIN, /* let the kernel do it, and Landlock judge it */
    ANSWERED,
};

/* Call it when `sandbox->supervised` is readable. */
void supervisor_answer(const struct sandbox *sandbox);

/* Ends a call with 0, a negative errno or PROCEED. For ANSWERED it does nothing. */
void supervisor_respond(const struct sandbox *sandbox, const struct seccomp_notif *call,
                        int answer);

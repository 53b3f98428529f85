/* What a command reads in place of a hidden file, where no mount can cover that: blank lines.
 *
 * stat(2) is not supervised, and shows the real file. So a stand-in has that size, which archivers
 * rely on, and fstat(2) says that it is that file, which cp checks. */
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include "call.h"

/* A stand-in gets one of these descriptors, so that fstat on all others needs no supervision. */
enum { FIRST_STAND_IN_FD = 1008, STAND_IN_FDS = 16 };

enum { SEALED = F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL };

/* Both answer as `broker_perform` does: an open of the file `hidden`, and an fstat. */
int stand_in_give(const struct call *call, const struct stat *hidden);
int stand_in_describe(const struct call *call);

/* For the calls that take a path but no descriptor, or none that was opened with O_PATH. */
#pragma once

#include <stdio.h>

struct descriptor_path {
    char text[32];
};

/* A path that leads to exactly the file behind `fd`, even if that is a link or has no name. */
static inline struct descriptor_path descriptor_path(int fd)
{
    struct descriptor_path path;
    snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", fd);
    return path;
}

/* A supervised call on files, as the parts of the broker see it: its arguments, and its answer. */
#pragma once

#include "place.h"
#include "supervisor.h"

enum action {
    OPEN,
    MKDIR,
    MKNOD,
    SYMLINK,
    UNLINK,
    RENAME,
    LINK,
    TRUNCATE,
    CHMOD,
    CHOWN,
    TOUCH,
    EXAMINE,
};

struct call {
    struct viewpoint view;
    const struct seccomp_notif *notification;
    enum action action;
    /* A letter for each argument: d and p are a folder and a path, D and P a second pair,
     * f flags, v a value, w a second value. */
    const char *letters;
    int flags;
    int memory; /* the caller's mem file */
    struct place places[2];
};

/* Returns 0, or a negative errno with which to answer. Either way, follow it with `call_end`. */
int call_begin(struct call *call, const struct sandbox *sandbox,
               const struct seccomp_notif *notification);
void call_end(struct call *call);

bool call_is_waiting(const struct call *call);

uint64_t call_argument(const struct call *call, char letter, uint64_t otherwise);

/* A folder argument, or AT_FDCWD if the call has none. */
int call_folder(const struct call *call, char letter);

/* Copies a string argument. Returns 0, or a negative errno and leaves `text` empty. */
int call_string(const struct call *call, char letter, char text[PATH_MAX]);

/* The mode for a file that the call makes. It also takes on the caller's umask. */
mode_t call_new_mode(const struct call *call);

/* Returns `fd` from the caller's open, and closes it. If it is negative, errno is the answer. */
int call_give(const struct call *call, int fd);

/* Like `call_give`, but as the caller's descriptor `number`, and it leaves `fd` open. */
int call_give_as(const struct call *call, int fd, int number);

/* 0, or -errno if `result` is negative. */
int outcome(int result);

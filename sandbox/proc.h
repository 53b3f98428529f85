/* Reads /proc, where a process may be gone at any moment. Then these give -1 or NULL. A failure
 * that may pass is fatal: a watcher that took it for an empty sandbox would enforce nothing. */
#pragma once

#include <dirent.h>
#include <stdbool.h>
#include <stddef.h>

/* Whether it belongs to our pid namespace. If not, its numbers mean other processes to us. */
bool proc_is_ours(int proc);

int proc_open(int dir, const char *path, int flags);

/* As `read_text`. */
int proc_read(int dir, const char *path, char *text, size_t size);

DIR *proc_list(int dir, const char *path);
const struct dirent *proc_next(DIR *entries);

/* Process trees, read from /proc. `proc` is a descriptor of that folder. */
#pragma once

#include <stddef.h>
#include <sys/types.h>

struct pids {
    pid_t *items;
    size_t count, capacity;
};

/* Every process below `ancestor`, parents first. The caller frees `items`. */
struct pids tree_list(int proc, pid_t ancestor);

/* The same, for children only. */
struct pids tree_children(int proc, pid_t parent);

/* Sends SIGKILL to every process below `ancestor`. One that is being born may be missed.
 * Returns how many it found. */
size_t tree_strike(int proc, pid_t ancestor);

/* Keeps the caller's descendants in its tree even after their parents have gone. */
void tree_adopt(void);

/* Kills and reaps every process in the tree of the caller, which has called `tree_adopt`. */
void tree_destroy(int proc);

/* The witness is the part of the warden that tells the user's changes to a shared folder from those
 * that the sandbox may have made.
 *
 * The kernel does not say who changed a file, but it stamps each birth and change with a time that
 * no program can set. So the witness notes when the sandbox could have acted, and a file is the
 * user's if it has one of two alibis:
 *
 *   - No process of the sandbox was running when the file, or a folder on its way, last changed.
 *   - It was born after the sandbox last opened anything for writing, so its content is not theirs.
 *
 * Counts of written bytes would not do: a rename, a link or a mapping adds nothing to them, and
 * they are lost with a child that nobody waits for.
 *
 * Times are nanoseconds since 1970. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/statfs.h>

#include "sandbox.h"

/* What the witness gets to hear of, through `witness_note_change` and `witness_note_call`. */
enum hearing {
    HEARS_NOTHING,
    HEARS_WRITES,  /* every open for writing, and every other way to make a regular file */
    HEARS_CHANGES, /* and every rename and link, so that it need not see processes rest */
};

void witness_start(enum hearing hearing);

/* No command is running, and all that earlier ones did has been judged. */
void witness_begin(void);

/* From now on commands may run, or no process of theirs is left. */
void witness_wake(void);
void witness_rest(void);

/* The warden is about to write, rename or link for a command. Reports "writing" the first time. */
void witness_note_change(void);

/* The same, for a call that `thread` has been allowed to make and may not have finished. */
void witness_note_call(const struct sandbox *sandbox, pid_t thread);

/* Until `time`, a neighbour (another sandbox on the same folder) may have written a file for
 * this one to rename. */
void witness_note_neighbour(int64_t time);

/* From `time` on, another sandbox may touch what this one has planted, and so give it new stamps.
 */
void witness_note_latecomer(int64_t time);

/* The warden itself has changed files since `time`, and those stamps are not the user's either. */
void witness_note_own_change(int64_t time);

/* When `witness_look` next has work, as from now_ms. */
int64_t witness_next_look(void);
void witness_look(const struct sandbox *sandbox);

/* Says what has been seen since the last account, for the host to tell whose changes are whose:
 * the time now, " whole" if `written_report` has just named all that was written, then " lFROM-TO"
 * for each lull and " wFROM-TO" for each time in which a call that writes was under way. Empty if
 * the witness hears nothing, or can't trust the share's stamps. */
const char *witness_give_account(const struct sandbox *sandbox);

/* No change from now on gets an earlier stamp than this. */
int64_t witness_earliest_stamp(void);

/* No change until now has got a later stamp than this. */
int64_t witness_latest_stamp(void);

/* Whether this kernel's clock makes a disk's stamps. A server's may be ahead of it. */
bool witness_trusts(const struct statfs *disk);

/* A thread that is running, or waiting for a disk or a lock, may be anywhere in its call. */
bool witness_may_be_in_call(const struct sandbox *sandbox, pid_t thread);

/* Whether `file`, which was opened as `path` beneath the folder `top`, has an alibi. What changed
 * before `since` has been judged already. */
bool witness_clears(const struct sandbox *sandbox, int file, int top, const char *path,
                    int64_t since);

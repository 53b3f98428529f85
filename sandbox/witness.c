#include "witness.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <time.h>
#include <unistd.h>

#include "guard.h"
#include "report.h"
#include "system.h"
#include "tree.h"
#include "written.h"

enum {
    MAX_CALLERS = 256,
    MAX_LULLS = 64,
    MAX_WRITES = 64,
    SPAN_SIZE = 48, /* bytes, as text */
    FIRST_PAUSE_MS = 2,
    LAST_PAUSE_MS = 200,
    TICKS_NS = 25000000, /* a stamp may be one clock tick early, and CPU time one late */
    ZFS_MAGIC = 0x2fc12fc1,
};

#define FOREVER INT64_MAX

/* A time in which no process of the sandbox ran. */
struct lull {
    int64_t from, to;
};

/* A time in which a call that writes was under way. */
struct writing {
    int64_t from, to;
};

static struct {
    enum hearing hearing;
    int64_t began, last_write, last_neighbour, first_latecomer;
    bool is_writing, has_told_host;
    pid_t callers[MAX_CALLERS]; /* threads that may still be in a call that writes */
    size_t caller_count;
    struct lull lulls[MAX_LULLS], lull; /* the latest that are over, and the one that may not be */
    size_t lull_count;
    struct writing
        writes[MAX_WRITES]; /* since the last account; the last grows if there are more */
    size_t write_count;
    uint64_t cpu_digest;
    int64_t next_look, pause;
} seen = {.next_look = FOREVER};

static int64_t nanoseconds(clockid_t clock)
{
    struct timespec time;
    return clock_gettime(clock, &time) == 0 ? time.tv_sec * 1000000000 + time.tv_nsec : -1;
}

static int64_t stamp_of(struct statx_timestamp time)
{
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

int64_t witness_earliest_stamp(void)
{
    return nanoseconds(CLOCK_REALTIME_COARSE);
}

int64_t witness_latest_stamp(void)
{
    return nanoseconds(CLOCK_REALTIME);
}

static void look_soon(int64_t pause)
{
    int64_t next = now_ms() + pause;
    seen.pause = pause;
    if (seen.hearing != HEARS_NOTHING && next < seen.next_look)
        seen.next_look = next;
}

static void start_lull(int64_t to)
{
    if (seen.lull.to > seen.lull.from)
        seen.lulls[seen.lull_count++ % MAX_LULLS] = seen.lull;
    seen.lull = (struct lull){nanoseconds(CLOCK_REALTIME), to};
}

void witness_start(enum hearing hearing)
{
    seen.hearing = hearing;
}

void witness_begin(void)
{
    seen.began = witness_earliest_stamp();
    seen.lull_count = seen.caller_count = 0;
    seen.lull = (struct lull){0};
    seen.last_write = 0;
    seen.first_latecomer = FOREVER;
    seen.is_writing = seen.has_told_host = false;
}

void witness_wake(void)
{
    if (seen.lull.to == FOREVER) {
        seen.lull.to = witness_earliest_stamp();
        start_lull(0);
    }
    seen.cpu_digest = 0;
    look_soon((int64_t)4 * FIRST_PAUSE_MS); /* most commands are over by then */
}

static void end_writing(void)
{
    seen.last_write = nanoseconds(CLOCK_REALTIME);
    if (seen.write_count > 0)
        seen.writes[seen.write_count - 1].to = seen.last_write;
}

void witness_rest(void)
{
    if (seen.is_writing)
        end_writing();
    seen.is_writing = seen.has_told_host = false;
    seen.caller_count = 0;
    seen.next_look = FOREVER;
    start_lull(FOREVER);
}

bool witness_may_be_in_call(const struct sandbox *sandbox, pid_t thread)
{
    char path[32], status[512];
    snprintf(path, sizeof path, "%d/stat", thread);
    if (read_text(sandbox->host_proc, path, status, sizeof status) < 0)
        return errno != ENOENT && errno != ESRCH;
    const char *name_end = strrchr(status, ')');
    return !name_end || !strchr("SZX", name_end[2]);
}

static void settle_writes(const struct sandbox *sandbox)
{
    size_t left = 0;
    for (size_t i = 0; i < seen.caller_count; i++) {
        if (witness_may_be_in_call(sandbox, seen.callers[i]))
            seen.callers[left++] = seen.callers[i];
    }
    seen.caller_count = left;
    if (seen.is_writing && left == 0 && seen.last_write != FOREVER)
        end_writing();
    seen.is_writing = left > 0;
}

void witness_note_change(void)
{
    if (!seen.has_told_host && seen.began && seen.hearing != HEARS_NOTHING)
        report("writing");
    if (seen.write_count == 0 || (!seen.is_writing && seen.write_count < MAX_WRITES))
        seen.writes[seen.write_count++].from = witness_earliest_stamp();
    seen.writes[seen.write_count - 1].to = FOREVER;
    seen.is_writing = seen.has_told_host = true;
    look_soon(FIRST_PAUSE_MS);
}

void witness_note_call(const struct sandbox *sandbox, pid_t thread)
{
    if (seen.caller_count == MAX_CALLERS)
        settle_writes(sandbox);
    witness_note_change();
    for (size_t i = 0; i < seen.caller_count; i++) {
        if (seen.callers[i] == thread)
            return;
    }
    if (seen.caller_count < MAX_CALLERS)
        seen.callers[seen.caller_count++] = thread;
    else
        seen.last_write = FOREVER;
}

void witness_note_neighbour(int64_t time)
{
    seen.last_neighbour = time;
}

void witness_note_latecomer(int64_t time)
{
    if (time < seen.first_latecomer)
        seen.first_latecomer = time;
}

void witness_note_own_change(int64_t time)
{
    bool is_resting = seen.lull.to == FOREVER;
    if (is_resting)
        seen.lull.to = time;
    start_lull(is_resting ? FOREVER : 0);
}

static uint64_t mix_cpu_time(uint64_t digest, pid_t process)
{
    static const uint64_t prime = 0x100000001b3;
    clockid_t clock;
    int64_t used = clock_getcpuclockid(process, &clock) == 0 ? nanoseconds(clock) : -1;
    if (used < 0) /* it has just gone, so this must match no other look */
        used = nanoseconds(CLOCK_REALTIME);
    return ((digest ^ (uint64_t)process) * prime ^ (uint64_t)used) * prime;
}

static void follow_lull(const struct sandbox *sandbox)
{
    if (seen.hearing != HEARS_WRITES || seen.lull.to == FOREVER)
        return;
    int64_t before = witness_earliest_stamp();
    struct pids processes = tree_list(sandbox->host_proc, sandbox->runner);
    uint64_t digest = mix_cpu_time(0, sandbox->runner);
    for (size_t i = 0; i < processes.count; i++)
        digest = mix_cpu_time(digest, processes.items[i]);
    free(processes.items);
    if (digest == seen.cpu_digest)
        seen.lull.to = before - TICKS_NS;
    else
        start_lull(0);
    seen.cpu_digest = digest;
}

int64_t witness_next_look(void)
{
    return seen.next_look;
}

void witness_look(const struct sandbox *sandbox)
{
    settle_writes(sandbox);
    written_settle(sandbox);
    if (seen.pause > FIRST_PAUSE_MS) /* or it has only just written */
        follow_lull(sandbox);
    seen.next_look = FOREVER;
    if (seen.is_writing || seen.hearing == HEARS_WRITES)
        look_soon(2 * seen.pause < LAST_PAUSE_MS ? 2 * seen.pause : LAST_PAUSE_MS);
}

static bool is_in_lull(const struct sandbox *sandbox, int64_t stamp)
{
    if (stamp >= seen.first_latecomer)
        return false;
    for (size_t i = 0; i < seen.lull_count && i < MAX_LULLS; i++) {
        if (seen.lulls[i].from < stamp && stamp < seen.lulls[i].to)
            return true;
    }
    struct lull lull = seen.lull;
    if (seen.hearing == HEARS_WRITES && lull.from < stamp && stamp >= lull.to) {
        if (witness_earliest_stamp() - TICKS_NS <= stamp) /* too new to tell */
            usleep(2 * TICKS_NS / 1000);
        follow_lull(sandbox);
        lull.to = seen.lull.from == lull.from ? seen.lull.to : lull.to;
    }
    return lull.from < stamp && stamp < lull.to;
}

bool witness_trusts(const struct statfs *disk)
{
    static const uint32_t types[] = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC,       BTRFS_SUPER_MAGIC,
                                     F2FS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, TMPFS_MAGIC,
                                     ZFS_MAGIC};
    for (size_t i = 0; i < COUNT(types); i++) {
        if ((uint32_t)disk->f_type == types[i])
            return true;
    }
    return false;
}

/* False if the stamps can't be had, or can't be trusted. */
static bool examine(int file, struct statx *status, struct statfs *disk)
{
    return statx(file, "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_BTIME, status) == 0 &&
           status->stx_mask & STATX_BTIME && fstatfs(file, disk) == 0 && witness_trusts(disk);
}

static bool way_changed_in_lulls(const struct sandbox *sandbox, int top, const char *path,
                                 int64_t since)
{
    char step[PATH_MAX];
    snprintf(step, sizeof step, "%s", path);
    for (char *end = step + strlen(step); end; end = strrchr(step, '/')) {
        *end = '\0';
        int file = guard_open(top, step);
        if (file < 0)
            return false;
        struct statx status;
        struct statfs disk;
        bool is_known = examine(file, &status, &disk);
        close(file);
        if (!is_known)
            return false;
        int64_t changed = stamp_of(status.stx_ctime);
        if (changed >= since && !is_in_lull(sandbox, changed))
            return false;
    }
    return true;
}

static size_t add_span(char *text, size_t length, char kind, int64_t from, int64_t to)
{
    return length +
           (size_t)snprintf(text + length, SPAN_SIZE, " %c%" PRId64 "-%" PRId64, kind, from, to);
}

const char *witness_give_account(const struct sandbox *sandbox)
{
    static char text[(MAX_LULLS + MAX_WRITES + 2) * SPAN_SIZE];
    struct statx status;
    struct statfs disk;
    if (seen.hearing == HEARS_NOTHING || sandbox->share_count == 0 ||
        !examine(sandbox->shares[0].visible, &status, &disk))
        return "";
    settle_writes(sandbox);
    int64_t now = nanoseconds(CLOCK_REALTIME);
    const char *mark = written_report(sandbox) ? " whole" : "";
    size_t length = (size_t)snprintf(text, SPAN_SIZE, "%" PRId64 "%s", now, mark);
    for (size_t i = 0; i < seen.write_count; i++) {
        int64_t to = seen.writes[i].to < now ? seen.writes[i].to : now;
        length = add_span(text, length, 'w', seen.writes[i].from, to);
    }
    seen.write_count = 0;
    if (seen.is_writing || seen.last_write == FOREVER)
        seen.writes[seen.write_count++] = (struct writing){now, FOREVER};
    if (seen.hearing != HEARS_WRITES)
        return text;
    for (size_t i = 0; i < seen.lull_count && i < MAX_LULLS; i++)
        length = add_span(text, length, 'l', seen.lulls[i].from, seen.lulls[i].to);
    if (seen.lull.to > seen.lull.from && seen.lull.to != FOREVER)
        add_span(text, length, 'l', seen.lull.from, seen.lull.to);
    return text;
}

bool witness_clears(const struct sandbox *sandbox, int file, int top, const char *path,
                    int64_t since)
{
    if (!seen.began)
        return true;
    since = since > seen.began ? since : seen.began;
    settle_writes(sandbox);
    int64_t last_write = seen.is_writing ? FOREVER : seen.last_write;
    if (seen.hearing == HEARS_CHANGES && last_write < since)
        return true;

    struct statx status;
    struct statfs disk;
    if (!examine(file, &status, &disk))
        return false;
    int64_t born = stamp_of(status.stx_btime), changed = stamp_of(status.stx_ctime);
    if (seen.hearing != HEARS_NOTHING && S_ISREG(status.stx_mode) && born >= seen.began &&
        born > last_write && born > seen.last_neighbour)
        return true;
    /* On a tmpfs, a write through a mapping leaves no stamp. */
    if (disk.f_type == TMPFS_MAGIC && changed >= since && last_write >= changed)
        return false;
    return way_changed_in_lulls(sandbox, top, path, since);
}

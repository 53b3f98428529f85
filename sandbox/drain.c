/* Only a process that holds the command's output is waited for, and only for one of two reasons:
 *
 * - It is a filter with input left to deal with: it reads a pipe that holds data or has ended.
 * - It is running. It may have been forked a moment ago, and not have had its turn yet. A busy
 *   daemon is running too, so this reason lasts for a little CPU time. Unlike time on the clock,
 *   that does not run out sooner on a loaded machine. */
#include "drain.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "system.h"
#include "tree.h"

enum {
    PATIENCE_MS = 2000,
    PAUSE_MS = 1,
    CPU_TICKS = 5,   /* of 10 ms each */
    QUIET_LOOKS = 2, /* one alone can miss data on its way from one process to the next */
    PID_DIGITS = 16,
    FIRST_TIME_FIELD = 11, /* of /proc/PID/stat, counted from the state: utime */
    TIME_FIELDS = 4,       /* its own and its ended children's, as user and as system */
};

struct activity {
    bool holding, filtering, running;
    long ticks;
};

static struct pipe_id pipe_at(int dir, const char *path)
{
    struct stat status;
    if (fstatat(dir, path, &status, AT_EMPTY_PATH) < 0 || !S_ISFIFO(status.st_mode))
        return (struct pipe_id){0};
    return (struct pipe_id){status.st_dev, status.st_ino};
}

struct streams streams_of(const int fds[COMMAND_FD_COUNT])
{
    return (struct streams){
        .input = pipe_at(fds[COMMAND_STDIN], ""),
        .output = pipe_at(fds[COMMAND_STDOUT], ""),
        .errors = pipe_at(fds[COMMAND_STDERR], ""),
    };
}

static bool is_same(struct pipe_id a, struct pipe_id b)
{
    return a.inode != 0 && a.inode == b.inode && a.device == b.device;
}

static bool is_output(int process, const char *fd, const struct streams *streams)
{
    struct pipe_id pipe = pipe_at(process, fd);
    return is_same(pipe, streams->output) || is_same(pipe, streams->errors);
}

static bool has_input_left(int process, const struct streams *streams)
{
    struct pipe_id input = pipe_at(process, "fd/0");
    if (input.inode == 0 || is_same(input, streams->input))
        return false;
    int fd = openat(process, "fd/0", O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool has_input = poll(&(struct pollfd){fd, POLLIN, 0}, 1, 0) > 0;
    close(fd);
    return has_input;
}

static void add_state(struct activity *activity, int process)
{
    char text[1024];
    read_text(process, "stat", text, sizeof text);
    char *rest = strrchr(text, ')'); /* the end of its name, which may hold anything */
    if (!rest)
        return;
    strsep(&rest, " ");
    for (int index = 0; rest && index < FIRST_TIME_FIELD + TIME_FIELDS; index++) {
        const char *field = strsep(&rest, " ");
        if (index == 0)
            activity->running |= *field == 'R' || *field == 'D';
        else if (index >= FIRST_TIME_FIELD)
            activity->ticks += strtol(field, NULL, 10);
    }
}

static void add_process(struct activity *activity, int proc, pid_t pid,
                        const struct streams *streams)
{
    char name[PID_DIGITS];
    snprintf(name, sizeof name, "%d", pid);
    int process = openat(proc, name, O_PATH | O_CLOEXEC);
    if (process < 0)
        return;
    if (is_output(process, "fd/1", streams) || is_output(process, "fd/2", streams)) {
        activity->holding = true;
        /* In this order: a filter that has just taken its input is running. */
        activity->filtering |= has_input_left(process, streams);
        add_state(activity, process);
    }
    close(process);
}

static struct activity look_below(int proc, const struct streams *streams)
{
    struct activity activity = {0};
    struct pids left = tree_list(proc, getpid());
    for (size_t i = 0; i < left.count; i++)
        add_process(&activity, proc, left.items[i], streams);
    free(left.items);
    return activity;
}

/* For a caller that is no subreaper: it is pid 1, or under gVisor. Its /proc is the sandbox's. */
static struct activity look_everywhere(int proc, const struct streams *streams)
{
    struct activity activity = {0};
    int dir = openat(proc, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *processes = dir < 0 ? NULL : fdopendir(dir);
    if (!processes)
        return activity;
    for (const struct dirent *entry; (entry = readdir(processes));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid > 0)
            add_process(&activity, proc, pid, streams);
    }
    closedir(processes);
    return activity;
}

/* Reaps the children that have ended. */
static bool has_children(void)
{
    pid_t reaped;
    while ((reaped = waitpid(-1, NULL, WNOHANG | __WALL)) > 0)
        continue;
    return reaped == 0;
}

bool drain(int proc, const struct streams *streams, int channel)
{
    int is_subreaper = 0;
    prctl(PR_GET_CHILD_SUBREAPER, &is_subreaper);
    bool adopts_orphans = is_subreaper || getpid() == 1;
    int64_t deadline = now_ms() + PATIENCE_MS;
    long first_ticks = -1;
    for (int quiet = 0; (has_children() || !adopts_orphans) && now_ms() < deadline;) {
        struct activity activity =
            is_subreaper ? look_below(proc, streams) : look_everywhere(proc, streams);
        if (first_ticks < 0)
            first_ticks = activity.ticks;
        bool is_brief = activity.ticks - first_ticks < CPU_TICKS;
        quiet = activity.filtering || (activity.running && is_brief) ? 0 : quiet + 1;
        if (!activity.holding || quiet == QUIET_LOOKS)
            break;
        if (poll(&(struct pollfd){channel, POLLIN, 0}, 1, PAUSE_MS) > 0)
            return false;
    }
    return true;
}

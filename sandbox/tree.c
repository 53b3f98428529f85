#include "tree.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proc.h"
#include "report.h"

static void append(struct pids *pids, pid_t pid)
{
    if (pids->count == pids->capacity) {
        pids->capacity = pids->capacity ? 2 * pids->capacity : 64;
        pids->items = reallocarray(pids->items, pids->capacity, sizeof *pids->items);
        if (!pids->items)
            fail("list processes");
    }
    pids->items[pids->count++] = pid;
}

static void append_listed(struct pids *pids, int fd, bool strike)
{
    char text[4096];
    pid_t pid = 0;
    for (int size; (size = attempt(read(fd, text, sizeof text), "list processes")) > 0;) {
        for (int i = 0; i < size; i++) {
            if (text[i] >= '0' && text[i] <= '9') {
                pid = 10 * pid + (text[i] - '0');
            } else if (pid > 0) {
                if (strike) /* at once, to outrun a process that keeps forking and exiting */
                    kill(pid, SIGKILL);
                append(pids, pid);
                pid = 0;
            }
        }
    }
}

/* The kernel lists children by the thread that made them. */
static void append_children(struct pids *pids, int proc, pid_t parent, bool strike)
{
    char path[NAME_MAX + sizeof "/children"];
    snprintf(path, sizeof path, "%d/task", parent);
    DIR *threads = proc_list(proc, path);
    if (!threads)
        return;
    for (const struct dirent *thread; (thread = proc_next(threads));) {
        snprintf(path, sizeof path, "%s/children", thread->d_name);
        int fd = thread->d_name[0] == '.' ? -1 : proc_open(dirfd(threads), path, O_RDONLY);
        if (fd >= 0) {
            append_listed(pids, fd, strike);
            close(fd);
        }
    }
    closedir(threads);
}

static struct pids walk(int proc, pid_t ancestor, bool strike)
{
    struct pids pids = {0};
    append_children(&pids, proc, ancestor, strike);
    for (size_t i = 0; i < pids.count; i++)
        append_children(&pids, proc, pids.items[i], strike);
    return pids;
}

struct pids tree_children(int proc, pid_t parent)
{
    struct pids pids = {0};
    append_children(&pids, proc, parent, false);
    return pids;
}

struct pids tree_list(int proc, pid_t ancestor)
{
    return walk(proc, ancestor, false);
}

size_t tree_strike(int proc, pid_t ancestor)
{
    struct pids struck = walk(proc, ancestor, true);
    free(struck.items);
    return struck.count;
}

/* Older gVisor has no subreapers. There a tree is marked with a limit that does nothing, and that
 * every descendant inherits. */
static rlim_t mark;

void tree_adopt(void)
{
    if (getpid() == 1 || prctl(PR_SET_CHILD_SUBREAPER, 1) == 0)
        return;
    mark = ((rlim_t)1 << 62) + (rlim_t)getpid();
    must(setrlimit(RLIMIT_RSS, &(struct rlimit){mark, mark}), "keep track of orphans");
}

static void strike_marked(int proc)
{
    DIR *processes = proc_list(proc, ".");
    for (const struct dirent *entry; processes && (entry = proc_next(processes));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        struct rlimit limit;
        if (pid > 0 && pid != getpid() && prlimit(pid, RLIMIT_RSS, NULL, &limit) == 0 &&
            limit.rlim_max == mark)
            kill(pid, SIGKILL);
    }
    if (processes)
        closedir(processes);
}

void tree_destroy(int proc)
{
    /* The children of whatever dies become ours, so this ends only when the tree is empty. */
    for (pid_t reaped; (reaped = waitpid(-1, NULL, WNOHANG | __WALL)) >= 0;) {
        if (reaped > 0)
            continue;
        if (getpid() == 1)
            kill(-1, SIGKILL);
        else if (mark)
            strike_marked(proc);
        else
            tree_strike(proc, getpid());
        usleep(200);
    }
    if (mark)
        strike_marked(proc);
}

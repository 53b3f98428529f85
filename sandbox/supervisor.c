#include "supervisor.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "broker.h"
#include "system.h"
#include "tree.h"

/* Commands are the runner's descendants, less the keepers, which share our session. */
static bool is_command(const struct sandbox *sandbox, pid_t pid)
{
    if (getsid(pid) == getsid(0))
        return false;
    while (pid > 1 && pid != sandbox->runner) {
        char path[32], status[1024];
        snprintf(path, sizeof path, "%d/status", pid);
        read_text(sandbox->host_proc, path, status, sizeof status);
        pid = (pid_t)number_after(status, "\nPPid:");
    }
    return pid == sandbox->runner;
}

/* A group lies within one session, so one command among its members means that all are. */
static bool is_command_group(const struct sandbox *sandbox, pid_t group)
{
    struct pids processes = tree_list(sandbox->host_proc, sandbox->runner);
    bool found = false;
    for (size_t i = 0; i < processes.count && !found; i++)
        found = getpgid(processes.items[i]) == group && group != getpgid(0);
    free(processes.items);
    return found;
}

/* These calls name their target in a register, which cannot change once we have looked. */
static int judge_target(const struct sandbox *sandbox, const struct seccomp_notif *call)
{
    pid_t target = (pid_t)call->data.args[0];
    if (call->data.nr == SYS_setpriority) {
        if (target != PRIO_PROCESS)
            return -EPERM;
        target = (pid_t)call->data.args[1];
    }
    if (target == 0 || getsid((pid_t)call->pid) == getsid(0))
        return PROCEED; /* on itself, or by a keeper */
    if (target > 0)
        return is_command(sandbox, target) ? PROCEED : -ESRCH;
    bool is_group = call->data.nr == SYS_kill && target < -1 && target != INT32_MIN;
    return is_group && is_command_group(sandbox, -target) ? PROCEED : -ESRCH;
}

static int judge(const struct sandbox *sandbox, const struct seccomp_notif *call)
{
    switch (call->data.nr) {
    case SYS_kill:
    case SYS_tkill:
    case SYS_tgkill:
    case SYS_rt_sigqueueinfo:
    case SYS_rt_tgsigqueueinfo:
    case SYS_sched_setaffinity:
    case SYS_sched_setattr:
    case SYS_sched_setparam:
    case SYS_sched_setscheduler:
    case SYS_prlimit64:
    case SYS_setpriority:
        return judge_target(sandbox, call);
    default:
        return broker_perform(sandbox, call);
    }
}

void supervisor_respond(const struct sandbox *sandbox, const struct seccomp_notif *call, int answer)
{
    struct seccomp_notif_resp response = {.id = call->id};
    if (answer == PROCEED)
        response.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
    else
        response.error = answer;
    if (answer != ANSWERED)
        ioctl(sandbox->supervised, SECCOMP_IOCTL_NOTIF_SEND, &response);
}

void supervisor_answer(const struct sandbox *sandbox)
{
    struct seccomp_notif call = {0};
    if (ioctl(sandbox->supervised, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0)
        return;
    supervisor_respond(sandbox, &call, judge(sandbox, &call));
}

/* The runner takes one parcel for each command. Its kind is 'o' for the only command of a sandbox,
 * or 'c' for one in a container, and it holds the descriptors of `enum command_fd`.
 *
 * On a command's channel each byte from the host is a signal for its process group. SIGKILL, like
 * closing the channel, goes to its whole tree. The answer is "exited CODE" or "killed SIGNAL". */
#include "runner.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "command.h"
#include "drain.h"
#include "parcel.h"
#include "report.h"
#include "sandbox.h"
#include "system.h"
#include "tree.h"

struct runner {
    int proc, signals, command_rules;
};

/* Reaps every child that has ended. True if `command` was among them. */
static bool reap(pid_t command, int *status)
{
    for (pid_t pid; (pid = waitpid(-1, status, WNOHANG | __WALL)) > 0;) {
        if (pid == command)
            return true;
    }
    return false;
}

/* False if the host wants the command's tree gone. */
static bool await_command(const struct runner *runner, int channel, pid_t command, int *status)
{
    for (;;) {
        struct pollfd events[] = {{runner->signals, POLLIN, 0}, {channel, POLLIN, 0}};
        poll(events, COUNT(events), -1);
        if (events[0].revents) {
            drain_signals(runner->signals);
            if (reap(command, status))
                return true;
        }
        unsigned char number = 0;
        if (events[1].revents && (read(channel, &number, 1) != 1 || number == SIGKILL))
            return false;
        if (number != 0 && kill(-command, number) < 0)
            kill(command, number); /* it has not made its group yet */
    }
}

/* Runs one command to its end. Whatever that orphans becomes the caller's child. */
static void keep(const struct runner *runner, const struct parcel *parcel)
{
    int channel = parcel->fds[COMMAND_CHANNEL];
    report_to(channel);
    tree_adopt();
    pid_t command = must(fork(), "start another process in the sandbox");
    if (command == 0)
        command_main(parcel->fds, runner->command_rules);
    struct streams streams = streams_of(parcel->fds);
    for (size_t i = 0; i < parcel->count; i++) {
        if (i != COMMAND_CHANNEL)
            close(parcel->fds[i]);
    }

    int status = 0;
    bool ended = await_command(runner, channel, command, &status);
    if (!ended || !drain(runner->proc, &streams, channel) || parcel->kind == 'o')
        tree_destroy(runner->proc);
    if (ended && WIFEXITED(status))
        report("exited %d", WEXITSTATUS(status));
    else
        report("killed %d", ended ? WTERMSIG(status) : SIGKILL);
    close(channel);
}

/* In a container each command gets a keeper of its own, which tells its tree from the others. */
static void start_keeper(const struct runner *runner, const struct parcel *parcel)
{
    pid_t keeper = fork();
    if (keeper == 0) {
        close(COMMANDS_FD);
        must(open("/dev/null", O_RDONLY), "open /dev/null"); /* takes its place */
        struct runner own = *runner;
        close(own.signals); /* under gVisor it would go on showing the runner's signals */
        own.signals = open_signals();
        keep(&own, parcel);
        _exit(EXIT_SUCCESS);
    }
    if (keeper < 0) {
        report_to(parcel->fds[COMMAND_CHANNEL]);
        report("error cannot start a command: the container has reached its limit of processes");
    }
    parcel_close(parcel);
}

void runner_main(int command_rules)
{
    struct runner runner = {
        .proc = must(open("/proc", O_PATH | O_CLOEXEC), "open /proc"),
        .signals = open_signals(),
        .command_rules = command_rules,
    };
    tree_adopt();
    /* So that a careless `pkill` or `kill -1` in a container spares the keepers. */
    sigset_t all;
    sigfillset(&all);
    must(sigprocmask(SIG_SETMASK, &all, NULL), "block signals");
    report("ready");
    close(CONTROL_FD);

    for (;;) {
        struct pollfd events[] = {{COMMANDS_FD, POLLIN, 0}, {runner.signals, POLLIN, 0}};
        poll(events, COUNT(events), -1);
        if (events[1].revents) {
            int status = 0;
            drain_signals(runner.signals);
            reap(0, &status);
        }
        if (!events[0].revents)
            continue;
        struct parcel parcel;
        if (!parcel_receive(COMMANDS_FD, &parcel) || parcel.count != COMMAND_FD_COUNT)
            break;
        if (parcel.kind == 'o')
            keep(&runner, &parcel);
        else
            start_keeper(&runner, &parcel);
    }
    tree_destroy(runner.proc);
    _exit(EXIT_SUCCESS);
}

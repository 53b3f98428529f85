/* The "gvisor" isolation. runsc starts inside the same namespaces and file tree as a command would
 * by default, with the plan's "arg" records as its command line, and runs this program again as
 * the runner inside its own kernel. */
#include "gvisor.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "filter.h"
#include "mounts.h"
#include "namespaces.h"
#include "relay.h"
#include "report.h"
#include "root.h"
#include "runner.h"
#include "system.h"
#include "tripwire.h"

enum { START_PATIENCE_MS = 60000 };

static int output[2]; /* runsc's, and the runner's until it is ready */

static void build(struct sandbox *sandbox)
{
    namespaces_create(sandbox, (struct identity){0, 0});
    /* runsc copies our mounts, and its copies must get the guards that come later. */
    for (size_t i = 0; i < sandbox->share_count; i++) {
        const struct share *share = &sandbox->shares[i];
        must(mount_propagate(share->visible), "share %s with gVisor", share->path);
        if (share->underside >= 0)
            must(mount_propagate(share->underside), "share %s with gVisor", share->path);
    }
    const struct record *proxy = message_find(&sandbox->plan, "relay");
    if (proxy)
        relay_offer_socket(sandbox->root, proxy->path);
    must(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, output), "open a socket");
}

static void enter(struct sandbox *sandbox)
{
    root_enter(sandbox, PROC_FOR_RUNSC);
    namespaces_follow_warden();
    must(dup2(output[1], STDOUT_FILENO), "move a descriptor");
    must(dup2(output[1], STDERR_FILENO), "move a descriptor");
    report_to(STDOUT_FILENO);
    close_from(CONTROL_FD);
    filter_enforce(sandbox->filter, 0);
    unblock_signals();
    char **arguments = message_values(&sandbox->plan, "arg");
    if (arguments[0])
        execv(arguments[0], arguments);
    fail("run runsc");
}

/* gVisor gets no hold of the control socket, so we speak for the runner. */
static void attach(struct sandbox *sandbox)
{
    close(output[1]);
    char said[1024] = "";
    size_t length = 0;
    struct pollfd events[] = {
        {output[0], POLLIN, 0}, {CONTROL_FD, POLLRDHUP, 0}, {tripwire_descriptor(), POLLIN, 0}};
    while (!strstr(said, "ready\n") && poll(events, COUNT(events), START_PATIENCE_MS) > 0 &&
           !events[1].revents) {
        if (events[2].revents & POLLIN)
            tripwire_answer(sandbox);
        if (!events[0].revents)
            continue;
        ssize_t size = read(output[0], said + length, sizeof said - length - 1);
        if (size <= 0)
            break;
        length += (size_t)size;
    }
    if (strstr(said, "ready\n")) {
        report("ready");
    } else {
        said[strcspn(said, "\n")] = '\0';
        report("error gVisor did not start: %s", length ? said : "runsc gave no reason");
        kill(sandbox->runner, SIGKILL);
    }
}

void gvisor_guest_main(char **arguments)
{
    must(dup2(STDOUT_FILENO, CONTROL_FD), "move a descriptor");
    report_to(CONTROL_FD);
    must(prctl(PR_SET_DUMPABLE, 0), "hide the runner's memory");
    identity_drop_privileges();
    filter_enforce(filter_for_gvisor_guest(), 0);
    if (arguments[0] && arguments[1])
        relay_start((uint16_t)strtoul(arguments[0], NULL, 10), arguments[1]);
    runner_main(-1);
}

const struct isolation gvisor_isolation = {
    .filter = filter_for_gvisor,
    .build = build,
    .enter = enter,
    .attach = attach,
    .opaque = true,
};

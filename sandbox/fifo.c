#include "fifo.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "reopen.h"
#include "report.h"

enum { MAX_WAITERS = 32, LOOK_UP_US = 100000 };

static pid_t waiters[MAX_WAITERS];

static pid_t *vacancy(void)
{
    for (size_t i = 0; i < COUNT(waiters); i++) {
        if (waiters[i] <= 0 || waitpid(waiters[i], NULL, WNOHANG) != 0)
            return &waiters[i];
    }
    return NULL;
}

static void interrupt(int number)
{
    (void)number;
}

/* The warden must never wait, so a child of its own does, for as long as the caller is alive. */
static noreturn void await_reader(const struct call *call, int fifo, int flags)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    close(CONTROL_FD);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = interrupt}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, LOOK_UP_US}, {0, LOOK_UP_US}}, NULL);
    int fd;
    do
        fd = open(descriptor_path(fifo).text, flags);
    while (fd < 0 && errno == EINTR && call_is_waiting(call));
    int error = errno;
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    supervisor_respond(call->view.sandbox, call->notification,
                       fd < 0 ? -error : call_give(call, fd));
    _exit(EXIT_SUCCESS);
}

static int open_pipe(const struct call *call, int fifo)
{
    int flags = O_CLOEXEC | (call->flags & (O_ACCMODE | O_NONBLOCK | O_APPEND));
    if (flags & (O_NONBLOCK | O_RDWR))
        return call_give(call, open(descriptor_path(fifo).text, flags));
    pid_t *waiter = vacancy();
    if (!waiter)
        return -ENFILE;
    *waiter = fork();
    if (*waiter == 0)
        await_reader(call, fifo, flags);
    return *waiter < 0 ? -errno : ANSWERED;
}

int fifo_open(const struct call *call)
{
    int fifo = place_open(&call->places[0], O_PATH, 0);
    if (fifo < 0)
        return -errno;
    struct stat status;
    bool is_swapped = fstat(fifo, &status) < 0 || !S_ISFIFO(status.st_mode);
    int answer = is_swapped ? -EACCES : open_pipe(call, fifo);
    close(fifo);
    return answer;
}

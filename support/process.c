#include "support/process.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>
#include <time.h>

#define MILLISECOND_NS 1000000
/* An hour, as poll's timeout is only an int of milliseconds. */
#define LONGEST_POLL_NS ((uint64_t)3600000 * MILLISECOND_NS)
/* A process that is stuck in a driver may not even die. */
#define DYING_NS ((uint64_t)2000 * MILLISECOND_NS)

bool await_readable(int descriptor, uint64_t timeout_ns) {
    uint64_t start = now_ns();
    while (true) {
        uint64_t waited = now_ns() - start;
        uint64_t left = timeout_ns - MIN(waited, timeout_ns);
        int milliseconds = (int)CEIL_DIV(MIN(left, LONGEST_POLL_NS), MILLISECOND_NS);

        struct pollfd watched = {.fd = descriptor, .events = POLLIN};
        if (poll(&watched, 1, milliseconds) > 0)
            return true;
        if (!left)
            return false;
    }
}

/* False if it still runs. In a program that ignores SIGCHLD, a child leaves no status. */
static bool reap(pid_t child, uint64_t timeout_ns, int *status) {
    const struct timespec pause = {.tv_nsec = MILLISECOND_NS};
    uint64_t start = now_ns();
    while (true) {
        pid_t found = waitpid(child, status, WNOHANG);
        if (found > 0 || (found < 0 && errno != EINTR))
            return true;
        if (now_ns() - start >= timeout_ns)
            return false;
        nanosleep(&pause, NULL);
    }
}

bool end_child(pid_t child, uint64_t grace_ns, bp_error *how) {
    int status = 0;
    if (!reap(child, grace_ns, &status)) {
        kill(child, SIGKILL);
        reap(child, DYING_NS, &status);
        return false;
    }

    if (WIFSIGNALED(status))
        bp_fail(how, BP_FAILED, "it died of signal %d (%s)", WTERMSIG(status),
                strsignal(WTERMSIG(status)));
    else
        bp_fail(how, BP_FAILED, "it exited with status %d", WEXITSTATUS(status));
    return status != 0;
}

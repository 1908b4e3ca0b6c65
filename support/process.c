#include "support/process.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>
#include <time.h>

#define MILLISECOND_NS 1000000

bool await_readable(int descriptor, uint64_t timeout_ns) {
    for (uint64_t start = now_ns();;) {
        uint64_t waited = now_ns() - start, left = timeout_ns - MIN(waited, timeout_ns);
        int milliseconds = (int)MIN(left / MILLISECOND_NS + (left % MILLISECOND_NS != 0), 3600000);
        if (poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, milliseconds) > 0)
            return true;
        if (!left)
            return false;
    }
}

/* False if it still runs. A program that ignores SIGCHLD leaves no status. */
static bool reap(pid_t child, uint64_t timeout_ns, int *status) {
    for (uint64_t start = now_ns();; nanosleep(&(struct timespec){0, MILLISECOND_NS}, NULL)) {
        pid_t found = waitpid(child, status, WNOHANG);
        if (found > 0 || (found < 0 && errno != EINTR))
            return true;
        if (now_ns() - start >= timeout_ns)
            return false;
    }
}

bool end_child(pid_t child, uint64_t grace_ns, bp_error *how) {
    int status = 0;
    if (!reap(child, grace_ns, &status)) {
        kill(child, SIGKILL);
        /* One that is stuck in a driver may not even die. */
        reap(child, (uint64_t)2000 * MILLISECOND_NS, &status);
        return false;
    }
    if (WIFSIGNALED(status))
        bp_fail(how, BP_FAILED, "it died of signal %d (%s)", WTERMSIG(status),
                strsignal(WTERMSIG(status)));
    else
        bp_fail(how, BP_FAILED, "it exited with status %d", WEXITSTATUS(status));
    return status != 0;
}

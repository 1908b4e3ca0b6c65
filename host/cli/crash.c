/* Says what the program was doing when a plugin crashed it. */
#include <signal.h>
#include <unistd.h>

#include "cli.h"

static char last_words[4096];

static void on_crash(int signal_number) {
    ssize_t ignored = write(STDERR_FILENO, last_words, strlen(last_words));
    (void)ignored;
    (void)raise(signal_number);
}

void explain_crashes(const char *message) {
    static const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
    const struct sigaction ours = {.sa_handler = on_crash, .sa_flags = (int)SA_RESETHAND};
    format_into(last_words, sizeof last_words, "%s", message);
    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        struct sigaction present;
        /* A driver or a sanitizer with a handler of its own may recover, or say more. */
        if (sigaction(signals[i], NULL, &present) == 0 && present.sa_handler == SIG_DFL)
            sigaction(signals[i], &ours, NULL);
    }
}

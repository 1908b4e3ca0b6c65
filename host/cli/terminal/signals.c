/* Ctrl-C, and last words after a crash. Handlers call only what is safe in one. */
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "terminal.h"

static pid_t program_id;
static atomic_bool is_deferring, was_interrupted;
static _Atomic(bp_session *) session_to_cancel;
static char crash_message[4096], cut_model_message[512];

static void write_last_words(const char *message) {
    ssize_t ignored = write(STDERR_FILENO, message, strlen(message));
    (void)ignored;
}

static void on_interrupt(int signal_number) {
    (void)signal_number;
    /* A child that probes a plugin inherits this handler. */
    if (getpid() != program_id)
        _exit(EXIT_INTERRUPTED);

    if (!is_deferring || was_interrupted) {
        release_terminal();
        if (isatty(STDERR_FILENO))
            write_last_words("\n");
        write_last_words("backplane: interrupted\n");
        _exit(EXIT_INTERRUPTED);
    }

    was_interrupted = true;
    bp_session *session = session_to_cancel;
    if (session)
        bp_session_cancel(session); // NOLINT(bugprone-signal-handler,cert-sig30-c): it is safe here
}

void catch_interrupts(void) {
    program_id = getpid();

    /* Without SA_RESTART, so that a blocked read or write fails. */
    sigaction(SIGINT, &(struct sigaction){.sa_handler = on_interrupt}, NULL);
}

void defer_interrupts(bp_session *session) {
    session_to_cancel = session;
    is_deferring = true;
}

bp_status stop_deferring_interrupts(bp_status status) {
    is_deferring = false;
    bp_session *session = atomic_exchange(&session_to_cancel, NULL);
    if (!atomic_exchange(&was_interrupted, false))
        return status;

    if (session)
        bp_session_clear_cancel(session);
    return BP_CANCELLED;
}

bool interrupted(void) {
    return was_interrupted;
}

static void on_crash(int signal_number) {
    write_last_words(crash_message);
    (void)raise(signal_number);
}

/* Handlers can't spell control characters out, so they are replaced beforehand. */
static void blank_controls(char *message) {
    for (unsigned char *at = (unsigned char *)message; *at; at++) {
        if (at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0)
            memset(at, '?', 2);
        else if ((*at < ' ' && *at != '\n') || *at == 0x7f)
            *at = '?';
    }
}

void explain_crashes(const char *message) {
    static const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
    const struct sigaction ours = {.sa_handler = on_crash, .sa_flags = (int)SA_RESETHAND};

    format_into(crash_message, sizeof crash_message, "%s", message);
    blank_controls(crash_message);

    /* A driver or a sanitizer with a handler of its own may recover, or say more. */
    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        struct sigaction present;
        if (sigaction(signals[i], NULL, &present) == 0 && present.sa_handler == SIG_DFL)
            sigaction(signals[i], &ours, NULL);
    }
}

static void on_bus_error(int signal_number) {
    (void)signal_number;

    /* Every thread that computes may hit the end of the file at once. */
    static atomic_flag is_exiting = ATOMIC_FLAG_INIT;
    while (atomic_flag_test_and_set(&is_exiting))
        pause();

    release_terminal();
    write_last_words(cut_model_message);
    _exit(EXIT_FAILURE);
}

void explain_cut_model(const char *name) {
    format_into(cut_model_message, sizeof cut_model_message,
                "backplane: %.300s can no longer be read: it was changed or cut short while in "
                "use, or its disk failed\n",
                name);
    blank_controls(cut_model_message);
    sigaction(SIGBUS, &(struct sigaction){.sa_handler = on_bus_error}, NULL);
}

/* Leaves the terminal as it was found when a signal ends or suspends a chat. libedit can do that
 * too, but it then sends the signal on to the whole process group. */
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <termios.h>
#include <unistd.h>

#include "terminal.h"

#define MARK_PASTES "\033[?2004h"
#define STOP_MARKING_PASTES "\033[?2004l"

static struct termios modes_found, modes_before_suspension;
static atomic_bool is_claimed, is_suspended, wants_paste_marks, needs_redrawing;

/* In the background, the terminal belongs to someone else. */
static bool is_in_foreground(void) {
    pid_t owner = tcgetpgrp(STDIN_FILENO);
    return owner <= 0 || owner == getpgrp();
}

static void set_modes(const struct termios *modes, const char *paste_request) {
    tcsetattr(STDIN_FILENO, TCSANOW, modes);
    if (wants_paste_marks) {
        ssize_t ignored = write(STDERR_FILENO, paste_request, strlen(paste_request));
        (void)ignored;
    }
}

void release_terminal(void) {
    if (atomic_exchange(&is_claimed, false) && is_in_foreground())
        set_modes(&modes_found, STOP_MARKING_PASTES);
}

static void on_termination(int signal_number) {
    release_terminal();
    (void)raise(signal_number);
}

static void on_resize_or_resume(int signal_number) {
    (void)signal_number;
    int saved_errno = errno;

    if (is_in_foreground() && atomic_exchange(&is_suspended, false))
        set_modes(&modes_before_suspension, MARK_PASTES);
    needs_redrawing = true;

    errno = saved_errno;
}

static void on_suspension(int signal_number) {
    int saved_errno = errno;
    if (is_claimed && is_in_foreground()) {
        tcgetattr(STDIN_FILENO, &modes_before_suspension);
        set_modes(&modes_found, STOP_MARKING_PASTES);
        is_suspended = true;
    }

    /* The default action stops the process here until it is resumed. */
    struct sigaction ours;
    sigaction(signal_number, &(struct sigaction){.sa_handler = SIG_DFL}, &ours);
    (void)raise(signal_number);
    sigaction(signal_number, &ours, NULL);

    on_resize_or_resume(SIGCONT);
    errno = saved_errno;
}

/* A signal that is ignored, as under nohup, stays so. */
static void catch_if_default(int signal_number, void (*handler)(int), unsigned flags) {
    struct sigaction action;
    if (sigaction(signal_number, NULL, &action) != 0 || action.sa_handler != SIG_DFL)
        return;

    action = (struct sigaction){.sa_handler = handler, .sa_flags = (int)flags};
    sigaction(signal_number, &action, NULL);
}

void claim_terminal(bool marks_pastes) {
    if (tcgetattr(STDIN_FILENO, &modes_found) != 0)
        return;
    wants_paste_marks = marks_pastes;
    is_claimed = true;

    static const int fatal_signals[] = {SIGTERM, SIGHUP, SIGQUIT, SIGPIPE};
    for (size_t i = 0; i < COUNT_OF(fatal_signals); i++)
        catch_if_default(fatal_signals[i], on_termination, SA_RESETHAND);
    catch_if_default(SIGTSTP, on_suspension, SA_RESTART | SA_NODEFER);
    catch_if_default(SIGCONT, on_resize_or_resume, SA_RESTART);
    catch_if_default(SIGWINCH, on_resize_or_resume, SA_RESTART);

    set_modes(&modes_found, MARK_PASTES);
}

bool screen_needs_redrawing(void) {
    return atomic_exchange(&needs_redrawing, false);
}

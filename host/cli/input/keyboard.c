/* Lines from a terminal, through libedit. */
#include <errno.h>
#include <histedit.h>
#include <locale.h>
#include <poll.h>
#include <unistd.h>
#include <wchar.h>

#include "keyboard.h"

#define HISTORY_LINES 1000
#define REPLACEMENT_CHARACTER 0xfffd

struct keyboard {
    EditLine *editor;
    History *history;
    bool continues; /* the line before ended with \ */
};

static char *prompt_mark(EditLine *editor) {
    static char first[] = "> ", further[] = ". ";
    void *keys = NULL;
    el_get(editor, EL_CLIENTDATA, &keys);
    return ((const keyboard *)keys)->continues ? further : first;
}

/* Gives what read does. Unlike read, poll returns at any signal, and so lets us redraw. */
static ssize_t read_byte(EditLine *editor, char *byte) {
    while (!interrupted()) {
        if (screen_needs_redrawing()) {
            el_resize(editor);
            (void)fputs("\r", stderr);
            el_set(editor, EL_REFRESH);
        }
        if (poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, -1) > 0)
            return read(STDIN_FILENO, byte, 1);
    }

    errno = EINTR;
    return -1;
}

/* For libedit: 1 for a character, 0 at the end of the input, and -1 for a failure or Ctrl-C. */
static int read_character(EditLine *editor, wchar_t *character) {
    mbstate_t state = {0};
    for (;;) {
        char byte;
        ssize_t count = read_byte(editor, &byte);
        if (count <= 0)
            return (int)count;

        size_t result = mbrtowc(character, &byte, 1, &state);
        if (result == (size_t)-1)
            *character = REPLACEMENT_CHARACTER;
        if (result != (size_t)-2)
            return 1;
    }
}

/* A terminal sends a pasted line's end as CR, LF or both, and its modes may swap the two. */
static void unify_newlines(wchar_t *text) {
    wchar_t *end = text;
    for (const wchar_t *at = text; *at; at++) {
        if (*at != L'\r' && *at != L'\n') {
            *end++ = *at;
            continue;
        }

        wchar_t other = *at == L'\r' ? L'\n' : L'\r';
        if (at[1] == other)
            at++;
        *end++ = L'\n';
    }
    *end = 0;
}

/* Reads up to PASTE_END. The caller frees *text, even after a failure. */
static bool read_paste(EditLine *editor, wchar_t **text) {
    const size_t mark_length = wcslen(PASTE_END);
    size_t length = 0, capacity = 0;
    do {
        wchar_t character;
        if (!RESERVE(*text, capacity, length + 2) || el_wgetc(editor, &character) != 1)
            return false;
        if (character)
            (*text)[length++] = character;
    } while (length < mark_length || wcscmp(*text + length - mark_length, PASTE_END) != 0);

    (*text)[length - mark_length] = 0;
    return true;
}

/* Bound to PASTE_START, so that what follows is inserted rather than taken for keys. */
static unsigned char insert_paste(EditLine *editor, wint_t last_key) {
    (void)last_key;
    wchar_t *text = NULL;
    bool is_inserted = read_paste(editor, &text);
    if (is_inserted && text[0]) {
        unify_newlines(text);
        is_inserted = el_winsertstr(editor, text) == 0;
    }

    free(text);
    return is_inserted ? CC_REFRESH : CC_ERROR;
}

static bool understands_escapes(EditLine *editor) {
    const char *terminal = "dumb";
    el_get(editor, EL_TERMINAL, &terminal);
    return isatty(STDERR_FILENO) && strcmp(terminal, "dumb") != 0;
}

static void configure_editor(keyboard *keys) {
    HistEvent event;
    history(keys->history, &event, H_SETSIZE, HISTORY_LINES);

    EditLine *editor = keys->editor;
    el_set(editor, EL_CLIENTDATA, keys);
    el_set(editor, EL_EDITOR, "emacs");
    el_set(editor, EL_PROMPT, prompt_mark);
    el_set(editor, EL_HIST, history, keys->history);
    el_wset(editor, EL_GETCFN, read_character);

    el_wset(editor, EL_ADDFN, L"insert-paste", L"Insert pasted text", insert_paste);
    el_wset(editor, EL_BIND, PASTE_START, L"insert-paste", NULL);
    el_wset(editor, EL_BIND, L"^I", L"ed-insert", NULL);
}

bp_status open_keyboard(keyboard **keys, bp_error *error) {
    /* libedit drops whatever the locale can't spell. */
    if (!setlocale(LC_CTYPE, "") || MB_CUR_MAX == 1)
        (void)setlocale(LC_CTYPE, "C.UTF-8");

    keyboard *made = NEW_ARRAY(keyboard, 1);
    *keys = made;
    if (!made)
        return NO_MEMORY(error);

    made->editor = el_init("backplane", stdin, stderr, stderr);
    made->history = history_init();
    if (!made->editor || !made->history)
        return NO_MEMORY(error);

    configure_editor(made);
    claim_terminal(understands_escapes(made->editor));
    return BP_OK;
}

void close_keyboard(keyboard *keys) {
    if (!keys)
        return;

    if (keys->editor)
        el_end(keys->editor);
    if (keys->history)
        history_end(keys->history);
    release_terminal();
    free(keys);
}

bp_status read_typed_line(keyboard *keys, bool continues, const char **line, size_t *length) {
    keys->continues = continues;
    if (screen_needs_redrawing())
        el_resize(keys->editor);

    /* el_gets would leave line mode only after showing the prompt, too late for a quick paste. */
    el_set(keys->editor, EL_PREP_TERM, 1);

    int count;
    defer_interrupts(NULL);
    *line = el_gets(keys->editor, &count);
    bp_status status = stop_deferring_interrupts(CLI_DONE);
    if (!*line || status == BP_CANCELLED) {
        (void)fputc('\n', stderr);
        return status;
    }

    *length = strlen(*line);
    HistEvent event;
    if (*length > 1)
        history(keys->history, &event, H_ENTER, *line);
    return BP_OK;
}

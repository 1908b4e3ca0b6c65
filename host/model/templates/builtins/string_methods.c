/* Python's methods of strings. Most come in a left and a right variant. */
#include "builtins.h"

enum { LEFT = 1, RIGHT = 2, MUST_FIND = 4 };

/* A set of none stands for the blanks. */
static bool is_in_set(template_engine *engine, character c, value set) {
    spend(engine, 1);
    if (set.kind == VALUE_NONE)
        return is_space(c);
    return find_string(engine, string_of(engine, set), (string){&c, 1, NULL}, false) >= 0;
}

static string strip_set(template_engine *engine, string text, value set, int sides) {
    size_t start = 0;
    size_t end = text.length;
    while (sides & LEFT && start < end && is_in_set(engine, text.chars[start], set))
        start++;
    while (sides & RIGHT && start < end && is_in_set(engine, text.chars[end - 1], set))
        end--;
    return substring(text, start, end);
}

static value strip(template_engine *engine, const call_arguments *call) {
    value stripped = call->self;
    stripped.text =
        strip_set(engine, stripped.text, argument(call, 0, "chars", NONE), call->variant);
    return stripped;
}

/* The first or last place of the separator, or with none of a blank; -1 if there is none. */
static int64_t find_separator(template_engine *engine, string text, value separator, int side) {
    if (separator.kind != VALUE_NONE)
        return find_string(engine, text, separator.text, side == RIGHT);

    for (size_t i = 0; i < text.length; i++) {
        size_t at = side == RIGHT ? text.length - 1 - i : i;
        if (is_in_set(engine, text.chars[at], NONE))
            return (int64_t)at;
    }
    return -1;
}

static value split(template_engine *engine, const call_arguments *call) {
    value separator = argument(call, 0, "sep", NONE);
    int64_t most_splits = integer_of(engine, argument(call, 1, "maxsplit", INT(-1)));
    bool by_blanks = separator.kind == VALUE_NONE;
    if (!by_blanks && !string_of(engine, separator).length)
        fail(engine, "cannot split at an empty string");

    int side = call->variant;
    size_t gap = by_blanks ? 1 : separator.text.length;
    value parts = new_list(engine, VALUE_LIST);
    string rest = call->self.text;
    for (;;) {
        if (by_blanks)
            rest = strip_set(engine, rest, NONE, side);
        if ((int64_t)parts.list->count == most_splits)
            break;
        int64_t at = find_separator(engine, rest, separator, side);
        if (at < 0)
            break;

        string before = substring(rest, 0, (size_t)at);
        string after = substring(rest, (size_t)at + gap, rest.length);
        append(engine, parts, STRING(side == RIGHT ? after : before));
        rest = side == RIGHT ? before : after;
    }

    if (rest.length || !by_blanks)
        append(engine, parts, STRING(rest));
    if (side == RIGHT)
        return get_slice(engine, parts, NONE, NONE, INT(-1));
    return parts;
}

static bool ends_line(uint32_t code) {
    return (code >= '\n' && code <= '\r') || (code >= 0x1c && code <= 0x1e) || code == 0x85 ||
           code == 0x2028 || code == 0x2029;
}

static value split_lines(template_engine *engine, const call_arguments *call) {
    bool keeps_ends = is_true(argument(call, 0, "keepends", NONE));
    string text = call->self.text;
    spend(engine, text.length / 4);

    value lines = new_list(engine, VALUE_LIST);
    for (size_t start = 0; start < text.length;) {
        size_t end = start;
        while (end < text.length && !ends_line(code_at(text, end)))
            end++;

        bool is_crlf = code_at(text, end) == '\r' && code_at(text, end + 1) == '\n';
        size_t next = MIN(end + (is_crlf ? 2 : 1), text.length);
        append(engine, lines, STRING(substring(text, start, keeps_ends ? next : end)));
        start = next;
    }
    return lines;
}

static value partition(template_engine *engine, const call_arguments *call) {
    string text = call->self.text;
    string part = string_of(engine, first_argument(call));
    int64_t found = find_string(engine, text, part, call->variant == RIGHT);

    size_t start = call->variant == RIGHT ? 0 : text.length;
    size_t end = start;
    if (found >= 0) {
        start = (size_t)found;
        end = start + part.length;
    }

    value three = new_list(engine, VALUE_TUPLE);
    append(engine, three, STRING(substring(text, 0, start)));
    append(engine, three, STRING(substring(text, start, end)));
    append(engine, three, STRING(substring(text, end, text.length)));
    return three;
}

/* The stretch that a method's optional start and end name. */
static string stretch_of(template_engine *engine, const call_arguments *call) {
    value start = argument(call, 1, NULL, NONE);
    value end = argument(call, 2, NULL, NONE);
    return get_slice(engine, call->self, start, end, NONE).text;
}

static bool has_end(template_engine *engine, string text, string part, int side) {
    return matches_at(engine, text, side == RIGHT ? text.length - part.length : 0, part);
}

static value test_end(template_engine *engine, const call_arguments *call) {
    value wanted = first_argument(call);
    list choices = {.items = &wanted, .count = 1};
    if (wanted.kind == VALUE_TUPLE)
        choices = *items_of(engine, wanted);

    for (size_t i = 0; i < choices.count; i++)
        if (has_end(engine, stretch_of(engine, call), string_of(engine, choices.items[i]),
                    call->variant))
            return BOOL(true);
    return BOOL(false);
}

static value remove_end(template_engine *engine, const call_arguments *call) {
    string text = call->self.text;
    string part = string_of(engine, first_argument(call));
    if (!has_end(engine, text, part, call->variant))
        return STRING(text);

    if (call->variant == LEFT)
        return STRING(substring(text, part.length, text.length));
    return STRING(substring(text, 0, text.length - part.length));
}

static value find(template_engine *engine, const call_arguments *call) {
    string within = stretch_of(engine, call);
    int64_t at =
        find_string(engine, within, string_of(engine, first_argument(call)), call->variant & RIGHT);
    if (at >= 0)
        return INT(at + (within.chars - call->self.text.chars));

    if (call->variant & MUST_FIND)
        fail(engine, "the string doesn't hold that part");
    return INT(-1);
}

static value count_parts(template_engine *engine, const call_arguments *call) {
    string text = stretch_of(engine, call);
    string part = string_of(engine, first_argument(call));
    size_t count = 0;
    for (size_t at = 0; at <= text.length;) {
        if (matches_at(engine, text, at, part)) {
            count++;
            at += MAX(part.length, 1);
        } else {
            at++;
        }
    }
    return INT(count);
}

static value replace(template_engine *engine, const call_arguments *call) {
    string text = call->self.text;
    string old = string_of(engine, argument(call, 0, "old", UNDEFINED));
    string fresh = string_of(engine, argument(call, 1, "new", UNDEFINED));
    value limit = argument(call, 2, "count", NONE);
    uint64_t remaining = UINT64_MAX;
    if (limit.kind != VALUE_NONE)
        remaining = (uint64_t)integer_of(engine, limit);

    /* An empty string matches before each character, and at the end. */
    text_buffer out = {0};
    for (size_t at = 0; at <= text.length;) {
        if (remaining && matches_at(engine, text, at, old)) {
            put_string(engine, &out, fresh);
            remaining--;
            at += old.length;
            if (old.length)
                continue;
        }

        if (at < text.length)
            put_char(engine, &out, text.chars[at]);
        at++;
    }
    return STRING(string_in(&out));
}

static value join(template_engine *engine, const call_arguments *call) {
    const list *parts = items_of(engine, argument(call, 0, NULL, NONE));
    text_buffer out = {0};
    for (size_t i = 0; i < parts->count; i++) {
        if (i)
            put_string(engine, &out, call->self.text);
        put_string(engine, &out, string_of(engine, parts->items[i]));
    }
    return STRING(string_in(&out));
}

/* `sides` says where the filling goes. */
static value pad_with(template_engine *engine, const call_arguments *call, string filling,
                      int sides) {
    int64_t width = MAX(integer_of(engine, argument(call, 0, "width", INT(80))), 0);
    int64_t room = MAX(width - (int64_t)call->self.text.length, 0);

    /* In centring, Python puts an odd one out on the left only if the width is odd too. */
    int64_t before = room / 2 + (room & width & 1);
    if (sides == LEFT)
        before = room;
    else if (sides == RIGHT)
        before = 0;

    string text =
        concatenate(engine, repeat(engine, STRING(filling), before).text, call->self.text);
    return STRING(concatenate(engine, text, repeat(engine, STRING(filling), room - before).text));
}

static value pad(template_engine *engine, const call_arguments *call) {
    string filling = string_of(engine, argument(call, 1, NULL, text_value(engine, " ")));
    return pad_with(engine, call, filling, call->variant);
}

static value fill_zeros(template_engine *engine, const call_arguments *call) {
    require_defined(engine, first_argument(call));
    return pad_with(engine, call, text_value(engine, "0").text, LEFT);
}

static value format(template_engine *engine, const call_arguments *call) {
    value named = call->named;
    if (named.kind == VALUE_UNDEFINED)
        named = new_list(engine, VALUE_DICT);
    return format_braces(engine, call->self.text, &call->unnamed, named);
}

const builtin string_methods[] = {{"capitalize", change_case, TO_CAPITALIZED},
                                  {"center", pad, LEFT | RIGHT},
                                  {"count", count_parts, 0},
                                  {"endswith", test_end, RIGHT},
                                  {"find", find, LEFT},
                                  {"format", format, 0},
                                  {"index", find, LEFT | MUST_FIND},
                                  {"isalnum", is_made_of, LETTERS | DIGITS},
                                  {"isalpha", is_made_of, LETTERS},
                                  {"isdigit", is_made_of, DIGITS},
                                  {"islower", has_case, TO_LOWER},
                                  {"isspace", is_made_of, BLANKS},
                                  {"isupper", has_case, TO_UPPER},
                                  {"join", join, 0},
                                  {"ljust", pad, RIGHT},
                                  {"lower", change_case, TO_LOWER},
                                  {"lstrip", strip, LEFT},
                                  {"partition", partition, LEFT},
                                  {"removeprefix", remove_end, LEFT},
                                  {"removesuffix", remove_end, RIGHT},
                                  {"replace", replace, 0},
                                  {"rfind", find, RIGHT},
                                  {"rindex", find, RIGHT | MUST_FIND},
                                  {"rjust", pad, LEFT},
                                  {"rpartition", partition, RIGHT},
                                  {"rsplit", split, RIGHT},
                                  {"rstrip", strip, RIGHT},
                                  {"split", split, LEFT},
                                  {"splitlines", split_lines, 0},
                                  {"startswith", test_end, LEFT},
                                  {"strip", strip, LEFT | RIGHT},
                                  {"title", change_case, TO_TITLE},
                                  {"upper", change_case, TO_UPPER},
                                  {"zfill", fill_zeros, 0},
                                  {0}};

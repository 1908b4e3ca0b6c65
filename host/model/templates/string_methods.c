/* Python's methods of strings. */
#include <utf8proc.h>

#include "engine.h"

enum { LEFT = 1, RIGHT = 2 };

static bool is_among(engine *e, character c, value set) {
    spend(e, 1);
    return set.kind == VALUE_NONE
               ? is_space(c)
               : find_string(e, string_of(e, set), (string){&c, 1, NULL}, false) >= 0;
}

static value strip(engine *e, value self, const arguments *given, int sides) {
    value set = argument(given, 0, "chars", NONE);
    size_t start = 0, end = self.text.length;
    while (sides & LEFT && start < end && is_among(e, self.text.chars[start], set))
        start++;
    while (sides & RIGHT && start < end && is_among(e, self.text.chars[end - 1], set))
        end--;
    self.text = substring(self.text, start, end);
    return self;
}

/* The first or last run of blanks; -1 if there is none. */
static int64_t find_blank(engine *e, string text, int side) {
    for (size_t i = 0; i < text.length; i++) {
        size_t at = side == RIGHT ? text.length - 1 - i : i;
        if (is_among(e, text.chars[at], NONE))
            return (int64_t)at;
    }
    return -1;
}

static value split(engine *e, value self, const arguments *given, int side) {
    value separator = argument(given, 0, "sep", NONE), parts = new_list(e, VALUE_LIST);
    int64_t most = integer_of(e, argument(given, 1, "maxsplit", INT(-1)));
    bool by_blanks = separator.kind == VALUE_NONE;
    size_t gap = by_blanks ? 1 : string_of(e, separator).length;
    if (!gap)
        fail(e, "cannot split at an empty string");
    for (;;) {
        string rest = by_blanks ? strip(e, self, &(arguments){0}, side).text : self.text;
        int64_t at = (int64_t)parts.list->count == most ? -1
                     : by_blanks                        ? find_blank(e, rest, side)
                                 : find_string(e, rest, separator.text, side == RIGHT);
        if (at < 0 && (rest.length || !by_blanks))
            append(e, parts, STRING(rest));
        if (at < 0)
            return side == RIGHT ? get_slice(e, parts, NONE, NONE, INT(-1)) : parts;
        value before = STRING(substring(rest, 0, (size_t)at)),
              after = STRING(substring(rest, (size_t)at + gap, rest.length));
        append(e, parts, side == RIGHT ? after : before);
        self = side == RIGHT ? before : after;
    }
}

static value split_lines(engine *e, value self, const arguments *given, int variant) {
    (void)variant;
    bool keeps_ends = is_true(argument(given, 0, "keepends", NONE));
    value lines = new_list(e, VALUE_LIST);
    string text = self.text;
    size_t start = 0;
    spend(e, text.length / 4);
    for (size_t at = 0; at < text.length; at++) {
        character c = CODE(text.chars[at]);
        if (!(c >= '\n' && c <= '\r') && !(c >= 0x1c && c <= 0x1e) && c != 0x85 && c != 0x2028 &&
            c != 0x2029)
            continue;
        size_t end = at;
        at += c == '\r' && at + 1 < text.length && CODE(text.chars[at + 1]) == '\n';
        append(e, lines, STRING(substring(text, start, keeps_ends ? at + 1 : end)));
        start = at + 1;
    }
    if (start < text.length)
        append(e, lines, STRING(substring(text, start, text.length)));
    return lines;
}

static value partition(engine *e, value self, const arguments *given, int side) {
    string text = self.text, part = string_of(e, argument(given, 0, NULL, UNDEFINED));
    int64_t found = find_string(e, text, part, side == RIGHT);
    size_t start = found >= 0      ? (size_t)found
                   : side == RIGHT ? 0
                                   : text.length,
           end = start + (found >= 0 ? part.length : 0);
    value three =
        pair_of(e, STRING(substring(text, 0, start)), STRING(substring(text, start, end)));
    append(e, three, STRING(substring(text, end, text.length)));
    return three;
}

/* The stretch that a method's optional start and end name. */
static string stretch_of(engine *e, value self, const arguments *given) {
    return get_slice(e, self, argument(given, 1, NULL, NONE), argument(given, 2, NULL, NONE), NONE)
        .text;
}

static bool has_end(engine *e, string text, string part, int side) {
    return matches_at(e, text, side == RIGHT ? text.length - part.length : 0, part);
}

static value test_end(engine *e, value self, const arguments *given, int side) {
    value wanted = argument(given, 0, NULL, UNDEFINED);
    const list *choices = wanted.kind == VALUE_TUPLE ? items_of(e, wanted) : &(list){&wanted, 1, 1};
    for (size_t i = 0; i < choices->count; i++)
        if (has_end(e, stretch_of(e, self, given), string_of(e, choices->items[i]), side))
            return BOOL(true);
    return BOOL(false);
}

static value remove_end(engine *e, value self, const arguments *given, int side) {
    string text = self.text, part = string_of(e, argument(given, 0, NULL, UNDEFINED));
    size_t cut = has_end(e, text, part, side) ? part.length : 0;
    return STRING(substring(text, side == LEFT ? cut : 0, text.length - (side == LEFT ? 0 : cut)));
}

enum { MUST_FIND = 4 };

static value find(engine *e, value self, const arguments *given, int how) {
    string within = stretch_of(e, self, given);
    int64_t at =
        find_string(e, within, string_of(e, argument(given, 0, NULL, UNDEFINED)), how & RIGHT);
    if (at < 0 && how & MUST_FIND)
        fail(e, "the string doesn't hold that part");
    return INT(at < 0 ? -1 : at + (within.chars - self.text.chars));
}

static value count_parts(engine *e, value self, const arguments *given, int variant) {
    (void)variant;
    string text = stretch_of(e, self, given),
           part = string_of(e, argument(given, 0, NULL, UNDEFINED));
    size_t count = 0;
    for (size_t at = 0; at <= text.length;) {
        bool matches = matches_at(e, text, at, part);
        count += matches;
        at += matches ? MAX(part.length, 1) : 1;
    }
    return INT(count);
}

static value replace(engine *e, value self, const arguments *given, int variant) {
    (void)variant;
    string text = self.text, old = string_of(e, argument(given, 0, "old", UNDEFINED)),
           fresh = string_of(e, argument(given, 1, "new", UNDEFINED));
    value limit = argument(given, 2, "count", NONE);
    uint64_t left = limit.kind == VALUE_NONE ? UINT64_MAX : (uint64_t)integer_of(e, limit);
    text_buffer out = {0};
    for (size_t at = 0; at <= text.length;) {
        bool matches = left && matches_at(e, text, at, old);
        left -= matches;
        if (matches)
            put_string(e, &out, fresh);
        if (at < text.length && (!matches || !old.length))
            put_char(e, &out, text.chars[at]);
        at += matches ? MAX(old.length, 1) : 1;
    }
    return STRING(string_in(&out));
}

static value join(engine *e, value self, const arguments *given, int variant) {
    (void)variant;
    const list *parts = items_of(e, argument(given, 0, NULL, NONE));
    text_buffer out = {0};
    for (size_t i = 0; i < parts->count; i++) {
        if (i)
            put_string(e, &out, self.text);
        put_string(e, &out, string_of(e, parts->items[i]));
    }
    return STRING(string_in(&out));
}

static bool is_in_categories(character c, int first, int last) {
    int category = (int)utf8proc_category((int32_t)CODE(c));
    return category >= first && category <= last;
}

static bool is_cased(string text, size_t at) {
    return at < text.length &&
           is_in_categories(text.chars[at], UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT);
}

enum { LOWER, UPPER, CAPITALIZE, TITLE };
#define SHARP_S 0xdf
#define CAPITAL_SIGMA 0x3a3
#define FINAL_SIGMA 0x3c2

static value change_case(engine *e, value self, const arguments *given, int how) {
    (void)given;
    string text = self.text;
    text_buffer out = {0};
    for (size_t i = 0; i < text.length; i++) {
        int32_t code = (int32_t)CODE(text.chars[i]);
        character origin = text.chars[i] & FROM_MESSAGE;
        bool rises = how == UPPER || (how == CAPITALIZE && i == 0) ||
                     (how == TITLE && !is_cased(text, i - 1));
        if (rises && code == SHARP_S)
            put_utf8(e, &out, how == UPPER ? "SS" : "Ss", 2, origin);
        else if (!rises && code == CAPITAL_SIGMA && is_cased(text, i - 1) && !is_cased(text, i + 1))
            put_char(e, &out, FINAL_SIGMA | origin);
        else
            put_char(e, &out,
                     (character)(rises ? utf8proc_toupper(code) : utf8proc_tolower(code)) | origin);
    }
    return STRING(string_in(&out));
}

static value has_case(engine *e, value self, const arguments *given, int category) {
    (void)given;
    size_t cased = 0, wanted = 0;
    spend(e, self.text.length);
    for (size_t i = 0; i < self.text.length; i++) {
        cased += is_cased(self.text, i);
        wanted += is_in_categories(self.text.chars[i], category, category);
    }
    return BOOL(cased && cased == wanted);
}

enum { LETTERS = 1, DIGITS = 2, BLANKS = 4 };

static value is_made_of(engine *e, value self, const arguments *given, int kinds) {
    (void)given;
    bool all = self.text.length > 0;
    spend(e, self.text.length);
    for (const character *c = self.text.chars; all && c != self.text.chars + self.text.length; c++)
        all =
            (kinds & LETTERS && is_in_categories(*c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO)) ||
            (kinds & DIGITS && is_in_categories(*c, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_ND)) ||
            (kinds & BLANKS && is_space(*c));
    return BOOL(all);
}

/* `sides` says where the filling goes. */
static value pad(engine *e, value self, const arguments *given, int sides) {
    int64_t width = MAX(integer_of(e, argument(given, 0, "width", INT(80))), 0),
            room = MAX(width - (int64_t)self.text.length, 0);
    int64_t before = sides == LEFT ? room : sides == RIGHT ? 0 : room / 2 + (room & width & 1);
    value filling = STRING(string_of(e, argument(given, 1, NULL, text_value(e, " "))));
    self = calculate(e, "~", calculate(e, "*", filling, INT(before)), self);
    return calculate(e, "~", self, calculate(e, "*", filling, INT(room - before)));
}

static value fill_zeros(engine *e, value self, const arguments *given, int variant) {
    (void)variant;
    value both[] = {argument(given, 0, NULL, UNDEFINED), text_value(e, "0")};
    return pad(e, self, &(arguments){both, (const char *[2]){0}, 2}, LEFT);
}

const builtin string_methods[] = {{"capitalize", change_case, CAPITALIZE},
                                  {"center", pad, LEFT | RIGHT},
                                  {"count", count_parts, 0},
                                  {"endswith", test_end, RIGHT},
                                  {"find", find, LEFT},
                                  {"format", format_braces, 0},
                                  {"index", find, LEFT | MUST_FIND},
                                  {"isalnum", is_made_of, LETTERS | DIGITS},
                                  {"isalpha", is_made_of, LETTERS},
                                  {"isdigit", is_made_of, DIGITS},
                                  {"islower", has_case, UTF8PROC_CATEGORY_LL},
                                  {"isspace", is_made_of, BLANKS},
                                  {"isupper", has_case, UTF8PROC_CATEGORY_LU},
                                  {"join", join, 0},
                                  {"ljust", pad, RIGHT},
                                  {"lower", change_case, LOWER},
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
                                  {"title", change_case, TITLE},
                                  {"upper", change_case, UPPER},
                                  {"zfill", fill_zeros, 0},
                                  {0}};

value call_on_text(engine *e, const char *method, value subject, const arguments *given) {
    const builtin *found = find_builtin(string_methods, method);
    return found->call(e, STRING(to_string(e, subject)), given ? given : &(arguments){0},
                       found->variant);
}

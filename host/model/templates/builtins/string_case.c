/* The methods of strings that go by Unicode's cases and categories. */
#include <utf8proc.h>

#include "builtins.h"

#define SHARP_S 0xdf
#define CAPITAL_SIGMA 0x3a3
#define FINAL_SIGMA 0x3c2

/* False for a place outside the text, such as one before 0. */
static bool is_cased(string text, size_t at) {
    return at < text.length && strstr("Lu Ll Lt", category_of(text.chars[at]));
}

static void put_raised(template_engine *engine, text_buffer *out, character c, bool is_all_upper) {
    int32_t code = (int32_t)code_of(c);
    if (code == SHARP_S)
        put_utf8(engine, out, is_all_upper ? "SS" : "Ss", 2, label_of(c));
    else
        put_char(engine, out, with_label((uint32_t)utf8proc_toupper(code), label_of(c)));
}

static character lowered_at(string text, size_t at) {
    int32_t code = (int32_t)code_at(text, at);
    if (code == CAPITAL_SIGMA && is_cased(text, at - 1) && !is_cased(text, at + 1))
        code = FINAL_SIGMA;
    return with_label((uint32_t)utf8proc_tolower(code), label_of(text.chars[at]));
}

value change_case(template_engine *engine, const call_arguments *call) {
    string text = call->self.text;
    int wanted = call->variant;
    text_buffer out = {0};
    for (size_t i = 0; i < text.length; i++) {
        if (wanted == TO_UPPER || (wanted == TO_CAPITALIZED && i == 0) ||
            (wanted == TO_TITLE && !is_cased(text, i - 1)))
            put_raised(engine, &out, text.chars[i], wanted == TO_UPPER);
        else
            put_char(engine, &out, lowered_at(text, i));
    }
    return STRING(string_in(&out));
}

value has_case(template_engine *engine, const call_arguments *call) {
    string text = to_string(engine, call->self);
    const char *wanted = call->variant == TO_UPPER ? "Lu" : "Ll";
    spend(engine, text.length);

    bool has_any = false;
    for (size_t i = 0; i < text.length; i++) {
        if (!is_cased(text, i))
            continue;
        if (strcmp(category_of(text.chars[i]), wanted) != 0)
            return BOOL(false);
        has_any = true;
    }
    return BOOL(has_any);
}

static bool is_of_classes(character c, int classes) {
    const char *category = category_of(c);
    return (classes & LETTERS && category[0] == 'L') ||
           (classes & DIGITS && strcmp(category, "Nd") == 0) || (classes & BLANKS && is_space(c));
}

value is_made_of(template_engine *engine, const call_arguments *call) {
    string text = call->self.text;
    spend(engine, text.length);

    for (size_t i = 0; i < text.length; i++)
        if (!is_of_classes(text.chars[i], call->variant))
            return BOOL(false);
    return BOOL(text.length > 0);
}

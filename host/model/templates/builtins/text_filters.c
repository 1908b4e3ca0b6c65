/* Filters that make a text. */
#include "builtins.h"

enum { CAPITALIZE, CENTER, LOWER, UPPER, STRIP };

static value as_method(template_engine *engine, const call_arguments *call) {
    static const char *const names[] = {[CAPITALIZE] = "capitalize",
                                        [CENTER] = "center",
                                        [LOWER] = "lower",
                                        [UPPER] = "upper",
                                        [STRIP] = "strip"};
    value result = call_on_text(engine, names[call->variant], call->self, call);
    result.is_markup = call->self.is_markup;
    return result;
}

/* Unlike the method, it takes any values as text. */
static value replace(template_engine *engine, const call_arguments *call) {
    value given[] = {argument(call, 0, "old", UNDEFINED), argument(call, 1, "new", UNDEFINED),
                     argument(call, 2, "count", NONE)};
    for (size_t i = 0; i < MIN(call->unnamed.count, 2); i++)
        given[i] = STRING(to_string(engine, given[i]));

    call_arguments passed = {.unnamed = {.items = given, .count = COUNT_OF(given)}};
    return call_on_text(engine, "replace", call->self, &passed);
}

static bool parts_words(character c) {
    return is_space(c) || place_among(c, "-({[<") >= 0;
}

/* Unlike the method, it starts a word only after a blank, a hyphen or an opening bracket. */
static value title(template_engine *engine, const call_arguments *call) {
    string text = to_string(engine, call->self);
    text_buffer out = {0};
    for (size_t start = 0; start < text.length;) {
        size_t end = start + 1;
        while (end < text.length && !parts_words(text.chars[end - 1]))
            end++;

        value word = STRING(substring(text, start, end));
        put_value(engine, &out, call_on_text(engine, "capitalize", word, NULL));
        start = end;
    }
    return STRING(string_in(&out));
}

/* An indentation is a string, or a number of spaces. */
static string indentation_of(template_engine *engine, value width) {
    if (width.kind == VALUE_STRING)
        return width.text;
    return repeat(engine, text_value(engine, " "), integer_of(engine, width)).text;
}

static value indent(template_engine *engine, const call_arguments *call) {
    string margin = indentation_of(engine, argument(call, 0, "width", INT(4)));
    bool indents_first = is_true(argument(call, 1, "first", NONE));
    bool indents_blank = is_true(argument(call, 2, "blank", NONE));

    /* The added line end keeps an empty last line. */
    value text = calculate(engine, OPERATOR_ADD, call->self, text_value(engine, "\n"));
    const list *lines = call_on_text(engine, "splitlines", text, NULL).list;

    text_buffer out = {0};
    for (size_t i = 0; i < lines->count; i++) {
        if (i)
            put_char(engine, &out, '\n');
        if ((i == 0 && indents_first) || (i > 0 && (indents_blank || is_true(lines->items[i]))))
            put_string(engine, &out, margin);
        put_value(engine, &out, lines->items[i]);
    }
    return STRING(string_in(&out));
}

static value truncate_text(template_engine *engine, const call_arguments *call) {
    int64_t length = integer_of(engine, argument(call, 0, "length", INT(255)));
    bool cuts_words = is_true(argument(call, 1, "killwords", NONE));
    string ending = string_of(engine, argument(call, 2, "end", text_value(engine, "...")));
    int64_t leeway = integer_of(engine, argument(call, 3, "leeway", INT(5)));
    if (length < (int64_t)ending.length || leeway < 0)
        fail(engine, "a text can't be cut shorter than its ending");

    string text = to_string(engine, call->self);
    if ((int64_t)text.length - length <= leeway)
        return STRING(text);

    text = substring(text, 0, (size_t)length - ending.length);
    int64_t last_space = find_string(engine, text, text_value(engine, " ").text, true);
    if (last_space >= 0 && !cuts_words)
        text.length = (size_t)last_space;
    return STRING(concatenate(engine, text, ending));
}

static value format(template_engine *engine, const call_arguments *call) {
    value values = share_items(engine, VALUE_TUPLE, &call->unnamed, 0, call->unnamed.count);
    return format_percent(engine, to_string(engine, call->self), values);
}

enum { AS_IT_IS, AS_SAFE };

static value as_text(template_engine *engine, const call_arguments *call) {
    value text = STRING(to_string(engine, call->self));
    text.is_markup = call->variant == AS_SAFE || call->self.is_markup;
    return text;
}

static value escape(template_engine *engine, const call_arguments *call) {
    return escape_html(engine, call->self);
}

static value or_default(template_engine *engine, const call_arguments *call) {
    bool replaces_false = is_true(argument(call, 1, "boolean", NONE));
    if (call->self.kind == VALUE_UNDEFINED || (replaces_false && !is_true(call->self)))
        return argument(call, 0, "default_value", text_value(engine, ""));
    return call->self;
}

/* Transformers' own, with the arguments of json.dumps. */
static value to_json(template_engine *engine, const call_arguments *call) {
    json_style style = {.only_ascii = is_true(argument(call, 0, "ensure_ascii", NONE)),
                        .sorts_keys = is_true(argument(call, 3, "sort_keys", NONE)),
                        .comma = text_value(engine, ", ").text,
                        .colon = text_value(engine, ": ").text};

    value width = argument(call, 1, "indent", NONE);
    if (width.kind != VALUE_NONE) {
        style.indents = true;
        style.indent = indentation_of(engine, width);
        style.comma = text_value(engine, ",").text;
    }

    value separators = argument(call, 2, "separators", NONE);
    if (separators.kind != VALUE_NONE) {
        style.comma = string_of(engine, get_item(engine, separators, INT(0)));
        style.colon = string_of(engine, get_item(engine, separators, INT(1)));
    }
    return STRING(value_to_json(engine, call->self, &style));
}

const builtin text_filters[] = {{"capitalize", as_method, CAPITALIZE},
                                {"center", as_method, CENTER},
                                {"d", or_default, 0},
                                {"default", or_default, 0},
                                {"e", escape, 0},
                                {"escape", escape, 0},
                                {"format", format, 0},
                                {"indent", indent, 0},
                                {"lower", as_method, LOWER},
                                {"replace", replace, 0},
                                {"safe", as_text, AS_SAFE},
                                {"string", as_text, AS_IT_IS},
                                {"title", title, 0},
                                {"tojson", to_json, 0},
                                {"trim", as_method, STRIP},
                                {"truncate", truncate_text, 0},
                                {"upper", as_method, UPPER},
                                {0}};

/* What may follow `is`. */
#include "engine.h"

#define KIND(name) (1 << VALUE_##name)
#define SEQUENCES (KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(DICT))

static value has_kind(engine *e, value self, const arguments *given, int kinds) {
    (void)e, (void)given;
    return BOOL(kinds >> self.kind & 1);
}

static value is_boolean(engine *e, value self, const arguments *given, int wanted) {
    (void)e, (void)given;
    return BOOL(self.kind == VALUE_BOOL && self.integer == wanted);
}

enum { EVEN, ODD, DIVISIBLE };

static value has_remainder(engine *e, value self, const arguments *given, int how) {
    value divisor = how == DIVISIBLE ? argument(given, 0, "num", UNDEFINED) : INT(2);
    return BOOL(are_equal(e, calculate(e, "%", self, divisor), INT(how == ODD)));
}

static value has_case(engine *e, value self, const arguments *given, int upper) {
    return call_on_text(e, upper ? "isupper" : "islower", self, given);
}

static value is_same(engine *e, value self, const arguments *given, int variant) {
    (void)variant;
    value other = argument(given, 0, "other", UNDEFINED);
    return BOOL(self.kind == other.kind &&
                (self.kind >= VALUE_LIST ? self.list == other.list : are_equal(e, self, other)));
}

enum { EQUAL, UNEQUAL, LESS, AT_MOST, GREATER, AT_LEAST, AMONG };

static value relates(engine *e, value self, const arguments *given, int how) {
    static const char *const symbols[] = {"==", "!=", "<", "<=", ">", ">=", "in"};
    return BOOL(compare(e, symbols[how], self, argument(given, 0, "seq", UNDEFINED)));
}

const builtin value_tests[] = {
    {"defined", has_kind, ~KIND(UNDEFINED)},
    {"undefined", has_kind, KIND(UNDEFINED)},
    {"none", has_kind, KIND(NONE)},
    {"string", has_kind, KIND(STRING)},
    {"mapping", has_kind, KIND(DICT)},
    {"boolean", has_kind, KIND(BOOL)},
    {"integer", has_kind, KIND(INT)},
    {"float", has_kind, KIND(FLOAT)},
    {"number", has_kind, KIND(BOOL) | KIND(INT) | KIND(FLOAT)},
    {"sequence", has_kind, SEQUENCES},
    {"iterable", has_kind, SEQUENCES | KIND(GENERATOR) | KIND(LOOP)},
    {"callable", has_kind, KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(BUILTIN)},
    {"true", is_boolean, true},
    {"false", is_boolean, false},
    {"even", has_remainder, EVEN},
    {"odd", has_remainder, ODD},
    {"divisibleby", has_remainder, DIVISIBLE},
    {"lower", has_case, false},
    {"upper", has_case, true},
    {"sameas", is_same, 0},
    {"in", relates, AMONG},
    {"==", relates, EQUAL},
    {"eq", relates, EQUAL},
    {"equalto", relates, EQUAL},
    {"!=", relates, UNEQUAL},
    {"ne", relates, UNEQUAL},
    {"<", relates, LESS},
    {"lt", relates, LESS},
    {"lessthan", relates, LESS},
    {"<=", relates, AT_MOST},
    {"le", relates, AT_MOST},
    {">", relates, GREATER},
    {"gt", relates, GREATER},
    {"greaterthan", relates, GREATER},
    {">=", relates, AT_LEAST},
    {"ge", relates, AT_LEAST},
    {0}};

bool apply_test(engine *e, const char *name, value subject, const arguments *given) {
    const builtin *test = find_builtin(value_tests, name);
    if (!test)
        fail(e, "there is no test '%s'", name);
    return is_true(test->call(e, subject, given, test->variant));
}

/* What may follow `is`. */
#include "builtins.h"

#define KIND(name) (1 << VALUE_##name)
#define SEQUENCES (KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(DICT))

/* Its variant is a set of kinds. */
static value has_kind(template_engine *engine, const call_arguments *call) {
    (void)engine;
    return BOOL(call->variant & (1 << call->self.kind));
}

static value is_boolean(template_engine *engine, const call_arguments *call) {
    (void)engine;
    return BOOL(call->self.kind == VALUE_BOOL && call->self.integer == call->variant);
}

static value leaves(template_engine *engine, value number, value divisor, int rest) {
    return BOOL(are_equal(engine, calculate(engine, OPERATOR_MODULO, number, divisor), INT(rest)));
}

static value has_parity(template_engine *engine, const call_arguments *call) {
    return leaves(engine, call->self, INT(2), call->variant);
}

static value is_divisible(template_engine *engine, const call_arguments *call) {
    return leaves(engine, call->self, argument(call, 0, "num", UNDEFINED), 0);
}

/* Python's `is`, where equal numbers and strings count as the same. */
static value is_same(template_engine *engine, const call_arguments *call) {
    value other = argument(call, 0, "other", UNDEFINED);
    if (call->self.kind != other.kind)
        return BOOL(false);
    if (is_sequence(other) || other.kind == VALUE_DICT)
        return BOOL(call->self.list == other.list);
    return BOOL(are_equal(engine, call->self, other));
}

static value relates(template_engine *engine, const call_arguments *call) {
    value other = argument(call, 0, "seq", UNDEFINED);
    return BOOL(compare(engine, (operator_kind)call->variant, call->self, other));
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
    {"even", has_parity, 0},
    {"odd", has_parity, 1},
    {"divisibleby", is_divisible, 0},
    {"lower", has_case, TO_LOWER},
    {"upper", has_case, TO_UPPER},
    {"sameas", is_same, 0},
    {"in", relates, OPERATOR_IN},
    {"==", relates, OPERATOR_EQUAL},
    {"eq", relates, OPERATOR_EQUAL},
    {"equalto", relates, OPERATOR_EQUAL},
    {"!=", relates, OPERATOR_UNEQUAL},
    {"ne", relates, OPERATOR_UNEQUAL},
    {"<", relates, OPERATOR_LESS},
    {"lt", relates, OPERATOR_LESS},
    {"lessthan", relates, OPERATOR_LESS},
    {"<=", relates, OPERATOR_AT_MOST},
    {"le", relates, OPERATOR_AT_MOST},
    {">", relates, OPERATOR_GREATER},
    {"gt", relates, OPERATOR_GREATER},
    {"greaterthan", relates, OPERATOR_GREATER},
    {">=", relates, OPERATOR_AT_LEAST},
    {"ge", relates, OPERATOR_AT_LEAST},
    {0}};

/* Checks the value of each kind of option, and stores it. */
#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <unistd.h>

#include "command.h"

uint64_t random_seed(void) {
    uint64_t state = now_ns() ^ (uint64_t)getpid() << 40;
    return next_random(&state) >> 32;
}

bp_status add_override(command_line *line, const char *key, const char *value, bp_error *error) {
    if (line->override_count == MOST_REPEATS)
        return FAIL(error, CLI_USAGE, "more than %d settings; put them in a file for --config",
                    MOST_REPEATS);

    char *setting = format_string("%s%s", key, value);
    if (!setting)
        return NO_MEMORY(error);
    line->overrides[line->override_count++] = setting;
    return BP_OK;
}

void free_command_line(command_line *line) {
    for (size_t i = 0; i < line->override_count; i++)
        free(line->overrides[i]);
}

static bp_status store_override(command_line *line, const char *text, bp_error *error) {
    if (!strchr(text, '=') || strcspn(text, ".") > strcspn(text, "="))
        return FAIL(error, CLI_USAGE, "--set %s: write it as SECTION.KEY=VALUE", text);
    return add_override(line, "", text, error);
}

static bp_status store_in_list(const option *entry, const char *text, bp_error *error) {
    text_list *list = entry->target;
    if (list->count == MOST_REPEATS)
        return FAIL(error, CLI_USAGE, "--%s may be given %d times at most", entry->name,
                    MOST_REPEATS);

    list->items[list->count++] = text;
    return BP_OK;
}

static bp_status store_real(const option *entry, const char *text, bp_error *error) {
    char *end;
    float number = strtof(text, &end);
    bool is_signed = entry->kind == OPTION_SIGNED;
    if (end == text || *end || !isfinite(number) || (number < 0 && !is_signed))
        return FAIL(error, CLI_USAGE, "--%s takes a number%s, not '%s'", entry->name,
                    is_signed ? "" : " that isn't negative", text);

    *(float *)entry->target = number;
    return BP_OK;
}

static bp_status parse_whole(const option *entry, const char *text, uint64_t most, uint64_t *number,
                             bp_error *error) {
    char *end;
    errno = 0;
    *number = strtoull(text, &end, 10);
    if (isdigit((unsigned char)*text) && !*end && !errno && *number <= most)
        return BP_OK;

    const char *alternative = entry->kind == OPTION_COUNT ? "" : "-1 or ";
    return FAIL(error, CLI_USAGE, "--%s takes %sa whole number from 0 to %ju, not '%s'",
                entry->name, alternative, (uintmax_t)most, text);
}

static bp_status store_count(const option *entry, const char *text, bp_error *error) {
    uint64_t number = NO_LIMIT;
    if (entry->kind != OPTION_LIMIT || strcmp(text, "-1") != 0)
        TRY(parse_whole(entry, text, INT32_MAX, &number, error));

    *(uint32_t *)entry->target = (uint32_t)number;
    return BP_OK;
}

static bp_status store_seed(const option *entry, const char *text, bp_error *error) {
    if (strcmp(text, "-1") != 0)
        return parse_whole(entry, text, INT64_MAX, entry->target, error);

    *(uint64_t *)entry->target = entry->kind == OPTION_SEED ? random_seed() : ANY_SEED;
    return BP_OK;
}

bp_status store_option(command_line *line, const option *entry, const char *text, bp_error *error) {
    switch (entry->kind) {
    case OPTION_FLAG: *(bool *)entry->target = true; break;
    case OPTION_TEXT:
    case OPTION_PROMPT:
    case OPTION_INPUT_FILE: *(const char **)entry->target = text; break;
    case OPTION_LIST: return store_in_list(entry, text, error);
    case OPTION_COUNT:
    case OPTION_LIMIT: return store_count(entry, text, error);
    case OPTION_SEED:
    case OPTION_OPEN_SEED: return store_seed(entry, text, error);
    case OPTION_REAL:
    case OPTION_SIGNED: return store_real(entry, text, error);
    case OPTION_OVERRIDE: return store_override(line, text, error);
    }
    return BP_OK;
}

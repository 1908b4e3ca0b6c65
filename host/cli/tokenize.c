/* backplane tokenize */
#include "cli.h"

bp_status tokenize_command(cli *c) {
    const char *text = NULL, *file = NULL;
    bool no_bos = false, no_special = false;
    const option options[] = {
        {'p', "prompt", "TEXT", OPTION_TEXT, &text, "the text"},
        {'f', "file", "FILE", OPTION_TEXT, &file, "read it from a file (standard input)"},
        {0, "no-bos", NULL, OPTION_FLAG, &no_bos, "don't add the token that begins a text"},
        {0, "no-special", NULL, OPTION_FLAG, &no_special,
         "read the spellings of control tokens as plain text"},
        {0}};
    TRY(parse_options(c, options));
    TRY(open_model(c));
    TRY(tokenize_input(c, text, file,
                       (no_bos ? 0 : BP_TOKENIZE_BOS) | (no_special ? 0 : BP_TOKENIZE_SPECIAL)));
    if (c->json)
        return print_json(c, json_pack("{so}", "ids", json_ids(c->ids, c->id_count)));
    for (size_t i = 0; i < c->id_count; i++)
        printf("%s%d", i ? "," : "", c->ids[i]);
    putchar('\n');
    return BP_OK;
}

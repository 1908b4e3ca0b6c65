/* backplane pull */
#include "cli.h"

bp_status pull_command(cli *c) {
    TRY(parse_options(c, NULL));
    if (!starts_with(c->model_name, "hf:"))
        return FAIL(c->error, CLI_USAGE, "pull takes hf:OWNER/NAME[/FILE], not '%s'",
                    c->model_name);
    TRY(pull_model(c, BP_PULL_REFRESH, &c->text));
    if (c->json)
        return print_json(c, json_pack("{so}", "path", json_text(c->text)));
    puts(c->text);
    return BP_OK;
}

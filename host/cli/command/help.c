/* Prints a command's --help from its table of options. */
#include <ctype.h>

#include "command.h"

static void print_options(const option *options, size_t count) {
    if (count)
        putchar('\n');

    for (const option *entry = options; entry < options + count; entry++) {
        char short_form[4] = "";
        if (entry->letter)
            format_into(short_form, sizeof short_form, "-%c,", entry->letter);

        char long_form[64];
        format_into(long_form, sizeof long_form, "--%s %s", entry->name,
                    entry->argument ? entry->argument : "");
        print_line("  %-3s %-24s %s", short_form, long_form, entry->help);
    }
}

void print_help(const command *about, const option *options, size_t own_count, size_t count) {
    print_part("Usage: backplane %s", about->name);
    if (about->operands)
        print_part(" %s", about->operands);
    print_line(" [OPTION]...");
    print_line("%c%s.", toupper((unsigned char)about->summary[0]), about->summary + 1);

    if (about->operands && strstr(about->operands, "MODEL"))
        print_line("MODEL is a GGUF file, a Hugging Face folder, or "
                   "hf:OWNER/NAME[@REVISION][:TYPE|/FILE].");
    if (about->print_details)
        about->print_details();

    print_options(options, own_count);
    print_options(options + own_count, count - own_count);
}

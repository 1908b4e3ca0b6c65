# The server's program is built from these too.
cli_shared_sources = \
	host/cli/command/command.h \
	host/cli/command/help.c \
	host/cli/command/host.c \
	host/cli/command/options.c \
	host/cli/command/program.c \
	host/cli/command/values.c \
	host/cli/setup/drafts.c \
	host/cli/setup/model.c \
	host/cli/setup/outputs.c \
	host/cli/setup/runner.c \
	host/cli/setup/setup.h \
	host/cli/terminal/json.c \
	host/cli/terminal/modes.c \
	host/cli/terminal/print.c \
	host/cli/terminal/signals.c \
	host/cli/terminal/terminal.h

backplane_SOURCES = \
	$(cli_shared_sources) \
	host/cli/files/files.h \
	host/cli/files/imatrix.c \
	host/cli/files/inspect.c \
	host/cli/files/list.c \
	host/cli/files/pull.c \
	host/cli/files/quantize.c \
	host/cli/files/remove.c \
	host/cli/files/tokenize.c \
	host/cli/generation/batch.c \
	host/cli/generation/batch.h \
	host/cli/generation/batch_lines.c \
	host/cli/generation/choices.c \
	host/cli/generation/conversation.c \
	host/cli/generation/conversation.h \
	host/cli/generation/forgetting.c \
	host/cli/generation/generation.h \
	host/cli/generation/images.c \
	host/cli/generation/results.c \
	host/cli/generation/saving.c \
	host/cli/generation/texts.c \
	host/cli/input/input.h \
	host/cli/input/keyboard.c \
	host/cli/input/keyboard.h \
	host/cli/input/messages.c \
	host/cli/input/pipe.c \
	host/cli/input/pipeline.c \
	host/cli/input/text.c \
	host/cli/machine/check.c \
	host/cli/machine/config.c \
	host/cli/machine/devices.c \
	host/cli/machine/doctor.c \
	host/cli/machine/machine.h \
	host/cli/machine/unserved.c \
	host/cli/main.c \
	host/cli/models/bench.c \
	host/cli/models/chat.c \
	host/cli/models/embed.c \
	host/cli/models/models.h \
	host/cli/models/perplexity.c \
	host/cli/models/plan.c \
	host/cli/models/run.c \
	host/cli/models/speed_limit.c \
	host/cli/models/speed_limit.h \
	host/cli/models/trace.c \
	host/cli/models/trace.h \
	host/cli/models/verify.c \
	host/cli/models/verify.h \
	support/ini/reader.c \
	support/ini/reader.h
backplane_CPPFLAGS = $(AM_CPPFLAGS) $(EDIT_CFLAGS) $(INIH_CFLAGS) $(JANSSON_CFLAGS) $(UTF8PROC_CFLAGS)
backplane_LDADD = host/libcheck.la support/libsupport.la lib/libbackplane-model.la \
	lib/libbackplane.la $(EDIT_LIBS) $(INIH_LIBS) $(JANSSON_LIBS) $(UTF8PROC_LIBS) -ldl
backplane_LDFLAGS = $(AM_LDFLAGS)
if RELOCATABLE
backplane_LDFLAGS += -Wl,-rpath,'$$ORIGIN'/`realpath -m -s --relative-to='$(bindir)' '$(libdir)'`
endif

backplane_SOURCES = \
	host/cli/bench.c \
	host/cli/chat.c \
	host/cli/check.c \
	host/cli/cli.h \
	host/cli/config.c \
	host/cli/conversation.c \
	host/cli/crash.c \
	host/cli/devices.c \
	host/cli/doctor.c \
	host/cli/generation.c \
	host/cli/generation.h \
	host/cli/inspect.c \
	host/cli/main.c \
	host/cli/options.c \
	host/cli/output.c \
	host/cli/perplexity.c \
	host/cli/plan.c \
	host/cli/pull.c \
	host/cli/quantize.c \
	host/cli/ranks.c \
	host/cli/run.c \
	host/cli/setup.c \
	host/cli/tokenize.c \
	host/cli/trace.c \
	host/cli/unserved.c \
	host/cli/verify.c
backplane_CPPFLAGS = $(AM_CPPFLAGS) $(EDIT_CFLAGS) $(INIH_CFLAGS) $(JANSSON_CFLAGS) $(UTF8PROC_CFLAGS)
backplane_LDADD = host/libcheck.la support/libsupport.la lib/libbackplane-model.la \
	lib/libbackplane.la $(EDIT_LIBS) $(INIH_LIBS) $(JANSSON_LIBS) $(UTF8PROC_LIBS) -ldl
backplane_LDFLAGS = $(AM_LDFLAGS)
if RELOCATABLE
backplane_LDFLAGS += -Wl,-rpath,'$$ORIGIN'/`realpath -m -s --relative-to='$(bindir)' '$(libdir)'`
endif

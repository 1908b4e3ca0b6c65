pkginclude_HEADERS = \
	host/include/backplane/backplane.h \
	host/include/backplane/model.h \
	host/include/backplane/ops.h \
	host/include/backplane/plugin.h

# Both libraries are also archives, so that tests can link them with a failing allocator.
noinst_LTLIBRARIES += host/libcore.la host/libmodel.la host/libreference.la host/libcheck.la
lib_LTLIBRARIES += lib/libbackplane.la lib/libbackplane-model.la
bin_PROGRAMS = backplane

host_libcore_la_SOURCES = \
	host/core/assign.c \
	host/core/assigner.h \
	host/core/choice.c \
	host/core/cost.c \
	host/core/devices.c \
	host/core/executor.c \
	host/core/graph.c \
	host/core/graph.h \
	host/core/graph_ops.c \
	host/core/host.c \
	host/core/host.h \
	host/core/ini.c \
	host/core/isolation.c \
	host/core/later_copies.c \
	host/core/library_file.c \
	host/core/loader.c \
	host/core/memory.c \
	host/core/observe.c \
	host/core/offer.c \
	host/core/pins.c \
	host/core/placement.c \
	host/core/plan.c \
	host/core/plan_cache.c \
	host/core/remembered.c \
	host/core/residences.c \
	host/core/routes.c \
	host/core/session.c \
	host/core/session.h \
	host/core/settings.c \
	host/core/settings.h \
	host/core/settle.c \
	host/core/state_groups.c \
	host/core/streaming.c \
	host/core/survey.c \
	host/core/tiers.c \
	host/core/upload.c \
	host/core/validate.c \
	host/core/validate_partition.c
host_libcore_la_CPPFLAGS = $(AM_CPPFLAGS) $(INIH_CFLAGS) -DSYSCONFDIR='"$(sysconfdir)"'
host_libcore_la_LIBADD = $(INIH_LIBS) -ldl

lib_libbackplane_la_SOURCES =
lib_libbackplane_la_LIBADD = host/libcore.la support/libsupport.la
lib_libbackplane_la_LDFLAGS = $(AM_LDFLAGS) -version-info 1:0:0 \
	-Wl,--version-script=$(srcdir)/host/core/exports.map
EXTRA_lib_libbackplane_la_DEPENDENCIES = host/core/exports.map

host_libmodel_la_SOURCES = \
	host/model/architecture.h \
	host/model/attention_layers.c \
	host/model/chat.c \
	host/model/context.c \
	host/model/context.h \
	host/model/download.c \
	host/model/download.h \
	host/model/files.c \
	host/model/files.h \
	host/model/fitting.c \
	host/model/folder.c \
	host/model/gguf.c \
	host/model/layers.c \
	host/model/network.c \
	host/model/pre_tokenizers.c \
	host/model/pull.c \
	host/model/rope.c \
	host/model/sampler.c \
	host/model/sizes.c \
	host/model/text_stream.c \
	host/model/tokenize.c \
	host/model/tokenizer.h \
	host/model/vocabulary.c \
	host/model/vocabulary_gguf.c \
	host/model/vocabulary_json.c \
	host/model/weight.h \
	host/model/weight_reader.c \
	host/model/weights.c \
	host/model/architectures/gemma3.c \
	host/model/architectures/gpt2.c \
	host/model/architectures/llama.c \
	host/model/architectures/mamba.c \
	host/model/architectures/phi3.c \
	host/model/architectures/qwen3.c \
	host/model/quantize/blocks.c \
	host/model/quantize/fit.c \
	host/model/quantize/header.c \
	host/model/quantize/metadata.c \
	host/model/quantize/mixes.c \
	host/model/quantize/output_file.c \
	host/model/quantize/quantize.c \
	host/model/quantize/quantize.h \
	host/model/templates/engine.c \
	host/model/templates/engine.h \
	host/model/templates/evaluate.c \
	host/model/templates/expressions.c \
	host/model/templates/functions.c \
	host/model/templates/json.c \
	host/model/templates/lexer.c \
	host/model/templates/list_filters.c \
	host/model/templates/operators.c \
	host/model/templates/printing.c \
	host/model/templates/render.c \
	host/model/templates/statements.c \
	host/model/templates/string_methods.c \
	host/model/templates/syntax.h \
	host/model/templates/text.c \
	host/model/templates/text_filters.c \
	host/model/templates/value_tests.c \
	host/model/templates/values.c
host_libmodel_la_CPPFLAGS = $(AM_CPPFLAGS) $(JANSSON_CFLAGS) $(PCRE2_CFLAGS) $(UTF8PROC_CFLAGS) \
	$(CURL_CFLAGS) $(MD_CFLAGS)
host_libmodel_la_LIBADD = $(JANSSON_LIBS) $(PCRE2_LIBS) $(UTF8PROC_LIBS) $(CURL_LIBS) $(MD_LIBS) -lm

lib_libbackplane_model_la_SOURCES =
lib_libbackplane_model_la_LIBADD = host/libmodel.la support/libsupport.la lib/libbackplane.la
lib_libbackplane_model_la_LDFLAGS = $(AM_LDFLAGS) -version-info 1:0:0 \
	-Wl,--version-script=$(srcdir)/host/model/exports.map
EXTRA_lib_libbackplane_model_la_DEPENDENCIES = host/model/exports.map
EXTRA_DIST += host/core/exports.map host/model/exports.map

host_libreference_la_SOURCES = \
	host/check/reference.c \
	host/check/reference.h \
	host/check/reference_types.c
host_libreference_la_LIBADD = -lm

host_libcheck_la_SOURCES = \
	host/check/case.c \
	host/check/case.h \
	host/check/cases_attention.c \
	host/check/cases_chains.c \
	host/check/cases_products.c \
	host/check/cases_simple.c \
	host/check/check.c \
	host/check/check.h \
	host/check/compare.c \
	host/check/contracts.c \
	host/check/runner.c \
	host/check/verify.c
host_libcheck_la_LIBADD = host/libreference.la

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

# make-list gathers the architectures that these files define.
architecture_files = \
	host/model/architectures/gemma3.c \
	host/model/architectures/gpt2.c \
	host/model/architectures/llama.c \
	host/model/architectures/mamba.c \
	host/model/architectures/phi3.c \
	host/model/architectures/qwen.c

host_libmodel_la_SOURCES += $(architecture_files) \
	host/model/architectures/architecture.h \
	host/model/architectures/architectures.h \
	host/model/architectures/choose.c \
	host/model/architectures/listing.c

architecture_list = host/model/architectures/list.c
nodist_host_libmodel_la_SOURCES = $(architecture_list)
$(architecture_list): $(architecture_files) host/model/architectures/make-list Makefile
	$(AM_V_GEN)$(MKDIR_P) host/model/architectures && \
	  (cd $(srcdir) && $(SHELL) host/model/architectures/make-list $(architecture_files)) >$@.new && \
	  mv $@.new $@
EXTRA_DIST += host/model/architectures/make-list
CLEANFILES += $(architecture_list)

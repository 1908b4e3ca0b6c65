# Installed as source, to be copied and built against the installation.
examplesdir = $(pkgdatadir)/examples
dist_examples_DATA = examples/Makefile examples/batch.c examples/chat.c examples/classify.c \
	examples/generate.c examples/threads.c
exampleplugindir = $(examplesdir)/plugin
dist_exampleplugin_DATA = plugins/example/Makefile plugins/example/example.c

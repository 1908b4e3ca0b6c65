opencl_kernel_files = plugins/opencl/declarations.cl plugins/opencl/dialect.cl \
	plugins/opencl/entry.cl
EXTRA_DIST += $(opencl_kernel_files)

if PLUGIN_OPENCL
plugin_LTLIBRARIES += plugins/opencl.la
plugins_opencl_la_SOURCES = \
	plugins/opencl/adapters.c \
	plugins/opencl/opencl.h \
	plugins/opencl/plan.c \
	plugins/opencl/plugin.c \
	plugins/opencl/programs.c \
	plugins/opencl/queues.c
plugins_opencl_la_LIBADD = plugins/common/libgpu.la
plugins_opencl_la_LDFLAGS = $(PLUGIN_LDFLAGS)

# The driver has no files to include, so they are joined here. The arguments come twice, under a guard.
$(plugins_opencl_la_OBJECTS): plugins/opencl/source.cl
plugins/opencl/source.cl: plugins/common/numbers.h $(opencl_kernel_files) $(shared_kernel_sources)
	$(AM_V_GEN)$(MKDIR_P) plugins/opencl && cp plugins/common/numbers.h $@.new && \
	  for file in plugins/opencl/declarations.cl plugins/common/kernels/arguments.h \
	    plugins/opencl/dialect.cl $(shared_kernel_sources) plugins/opencl/entry.cl; do \
	    echo "#line 1 \"$$file\"" && cat $(srcdir)/$$file || exit; \
	  done >>$@.new && mv $@.new $@
CLEANFILES += plugins/opencl/source.cl
endif

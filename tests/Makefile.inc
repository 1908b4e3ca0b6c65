# Naming a folder that the build also writes to would ship its objects.
EXTRA_DIST += tests/abi $(srcdir)/tests/bench/*.py $(srcdir)/tests/bench/*.sh tests/cli tests/cross \
	tests/fixtures tests/fuzz tests/plugins/altered.c tests/plugins/cuda_stub.c \
	tests/plugins/fake_sysfs.c tests/plugins/hip_over_cuda.c tests/plugins/opencl_stub.c \
	tests/plugins/vulkan_shim.c \
	tests/run-check tests/run-cli tests/run-opencl tests/run-packages tests/run-tsan tests/run-vulkan

EXTRA_PROGRAMS = tests/alternate tests/planning tests/soak
tests_alternate_SOURCES = tests/bench/alternate.c
tests_alternate_LDADD = lib/libbackplane-model.la lib/libbackplane.la support/libsupport.la -lm
tests_planning_SOURCES = tests/bench/planning.c
tests_planning_LDADD = lib/libbackplane.la support/libsupport.la
tests_soak_SOURCES = tests/bench/soak.c
tests_soak_LDADD = lib/libbackplane-model.la lib/libbackplane.la

# What tests/bench/gpu.sh needs, and the other benchmarks.
gpu_tools = $(EXTRA_PROGRAMS)
if PLUGIN_HIP
if PLUGIN_CUDA
gpu_tools += tests/hip/libamdhip64.so.7 tests/hip/kernels.fatbin
endif
endif
.PHONY: gpu-tools check-libraries
gpu-tools: all $(gpu_tools)
tests/hip/libamdhip64.so.7: tests/plugins/hip_over_cuda.c plugins/cuda/driver.h
	$(AM_V_CC)$(MKDIR_P) tests/hip && $(CC) $(AM_CPPFLAGS) $(HIP_CPPFLAGS) -shared -fPIC -o $@ \
	  $(srcdir)/tests/plugins/hip_over_cuda.c $(srcdir)/plugins/common/library.c \
	  $(srcdir)/support/util.c -ldl
tests/hip/kernels.fatbin: plugins/hip/kernels.hip $(gpu_kernel_files)
	$(AM_V_GEN)$(MKDIR_P) tests/hip && $(nvcc_fatbin) -x cu -o $@ $(srcdir)/plugins/hip/kernels.hip
CLEANFILES += $(gpu_tools)

if TESTS_ENABLED
# Without an -rpath, libtool makes no .so for a module that isn't installed.
test_plugin_flags = -module -avoid-version -shared -rpath /nowhere
counting_flags = \
	-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=aligned_alloc,--wrap=strdup,--wrap=free
test_paths = -DTEST_FIXTURES='"$(abs_srcdir)/tests/fixtures"' \
	-DTEST_MODELS='"$(abs_builddir)/tests/models"'
test_cppflags = $(AM_CPPFLAGS) $(CMOCKA_CFLAGS) $(JANSSON_CFLAGS) $(UTF8PROC_CFLAGS) $(test_paths)
test_libs = tests/libharness.la support/libsupport.la lib/libbackplane.la $(CMOCKA_LIBS) -lm
built_tests = $(abs_builddir)/tests/.libs

check_LTLIBRARIES = tests/libmock.la tests/mock.la tests/mock-counted.la tests/cpu-counted.la \
	tests/libharness.la
tests_libmock_la_SOURCES = tests/plugins/mock.c tests/plugins/mock.h tests/plugins/mock_jobs.c
tests_libmock_la_LIBADD = host/libreference.la plugins/common/libcommon.la
tests_mock_la_SOURCES =
tests_mock_la_LIBADD = tests/libmock.la
tests_mock_la_LDFLAGS = $(AM_LDFLAGS) $(test_plugin_flags)

# These two get their allocator from the program that loads them.
tests_mock_counted_la_SOURCES =
tests_mock_counted_la_LIBADD = tests/libmock.la
tests_mock_counted_la_LDFLAGS = $(test_plugin_flags) $(counting_flags)
tests_cpu_counted_la_SOURCES =
tests_cpu_counted_la_LIBADD = plugins/cpu/libcpu.la
tests_cpu_counted_la_LDFLAGS = $(test_plugin_flags) $(counting_flags)

tests_libharness_la_SOURCES = tests/unit/harness.c tests/unit/harness.h
tests_libharness_la_CPPFLAGS = $(test_cppflags) \
	-DTEST_PLUGINS='"$(built_tests)/mock.so:$(abs_builddir)/plugins/.libs/cpu.so"'

check_PROGRAMS = tests/graph tests/executor tests/splits tests/losses tests/faults tests/reference \
	tests/cpu tests/fusion tests/text
tests_graph_SOURCES = tests/unit/test_graph.c
tests_graph_CPPFLAGS = $(test_cppflags)
tests_graph_LDADD = $(test_libs)
tests_executor_SOURCES = tests/unit/test_executor.c
tests_executor_CPPFLAGS = $(test_cppflags)
tests_executor_LDADD = $(test_libs)
tests_splits_SOURCES = tests/unit/test_splits.c
tests_splits_CPPFLAGS = $(test_cppflags)
tests_splits_LDADD = $(test_libs)
tests_losses_SOURCES = tests/unit/test_losses.c
tests_losses_CPPFLAGS = $(test_cppflags)
tests_losses_LDADD = lib/libbackplane-model.la $(test_libs)
tests_reference_SOURCES = tests/unit/test_reference.c
tests_reference_CPPFLAGS = $(test_cppflags)
tests_reference_LDADD = host/libreference.la $(test_libs) $(JANSSON_LIBS)
tests_cpu_SOURCES = tests/unit/test_cpu.c plugins/cpu/pool.c plugins/cpu/system.c
tests_cpu_CPPFLAGS = $(test_cppflags)
tests_cpu_LDADD = $(test_libs)
tests_fusion_SOURCES = tests/unit/test_fusion.c plugins/common/fusion.c
tests_fusion_CPPFLAGS = $(test_cppflags)
tests_fusion_LDADD = $(test_libs)
tests_text_SOURCES = tests/unit/test_text.c
tests_text_CPPFLAGS = $(test_cppflags)
tests_text_LDADD = lib/libbackplane-model.la $(test_libs) $(UTF8PROC_LIBS)

if PLUGIN_REMOTE
check_PROGRAMS += tests/server
tests_server_SOURCES = tests/unit/test_server.c tests/unit/script.c tests/unit/script.h
tests_server_CPPFLAGS = $(test_cppflags)
tests_server_LDADD = plugins/remote/libserver.la plugins/remote/libwire.la tests/libharness.la \
	lib/libbackplane.la $(CMOCKA_LIBS) -lm
endif

tests_faults_SOURCES = tests/unit/test_faults.c tests/unit/allocator.c tests/unit/allocator.h \
	tests/unit/harness.c
tests_faults_CPPFLAGS = $(test_cppflags) \
	-DTEST_PLUGINS='"$(built_tests)/mock-counted.so:$(built_tests)/cpu-counted.so"'
tests_faults_LDADD = host/libmodel.la host/libcore.la support/libsupport.la $(CMOCKA_LIBS)
tests_faults_LDFLAGS = $(AM_LDFLAGS) -export-dynamic $(counting_flags)

check_DATA = tests/models/stamp $(EXTRA_PROGRAMS)
tests/models/stamp: tests/cli/tiny_models.py tests/cli/tiny_families.py tests/cli/formats.py \
	tests/fixtures/tokenizers.json
	$(AM_V_GEN)$(PYTHON) -B $(srcdir)/tests/cli/tiny_models.py tests/models && \
	  $(PYTHON) -B $(srcdir)/tests/cli/tiny_families.py tests/models && touch $@

# An installation for the tests. Installing links the libraries anew, so nothing else may be linking.
check_DATA += tests/installed/folders
tests/installed/folders: all-am $(check_PROGRAMS) $(check_LTLIBRARIES) $(EXTRA_PROGRAMS)
	$(AM_V_GEN)rm -rf tests/installed && \
	  { $(MAKE) $(AM_MAKEFLAGS) install DESTDIR='$(abs_builddir)/tests/installed' \
	      >tests/install.log 2>&1 || { cat tests/install.log; exit 1; }; } && \
	  printf '%s\n' '$(bindir)' '$(libdir)' '$(datadir)' '$(mandir)' >$@
CLEANFILES += tests/install.log

# For package builds, which have no network and no drivers.
check-libraries:
	$(MAKE) $(AM_MAKEFLAGS) check TESTS='$(check_PROGRAMS)'

TESTS = tests/run-vulkan tests/run-cli tests/run-opencl tests/run-check $(check_PROGRAMS)
LOG_DRIVER = AM_TAP_AWK='$(AWK)' $(SHELL) $(top_srcdir)/build-aux/tap-driver.sh
AM_TESTS_ENVIRONMENT = CMOCKA_MESSAGE_OUTPUT=TAP PYTHON='$(PYTHON)' BUILD_DIR='$(abs_builddir)'; \
	export CMOCKA_MESSAGE_OUTPUT PYTHON BUILD_DIR;
else
check-local:
	@echo "The tests need cmocka, pytest and the cpu plugin; see configure's summary." >&2; exit 1
endif

clean-local:
	rm -rf tests/driver-cache tests/installed tests/models tests/machine-*

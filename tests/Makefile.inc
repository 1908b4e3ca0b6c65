# Scripts and data. Makefile.am's dist-hook ships the C and the Python.
EXTRA_DIST += tests/abi tests/fixtures tests/fuzz/run tests/pytest.ini $(wildcard $(srcdir)/tests/run-*) \
	tests/server/clients.txt tests/server/page/eslint.config.mjs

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
.PHONY: gpu-tools check-libraries check-quick
gpu-tools: all $(gpu_tools)
tests/hip/libamdhip64.so.7: tests/plugins/cuda/hip_over_cuda.c plugins/cuda/driver.h
	$(AM_V_CC)$(MKDIR_P) tests/hip && $(CC) $(AM_CPPFLAGS) $(HIP_CPPFLAGS) -shared -fPIC -o $@ \
	  $(srcdir)/tests/plugins/cuda/hip_over_cuda.c $(srcdir)/plugins/common/runtime/library.c \
	  $(srcdir)/support/util.c -ldl
tests/hip/kernels.fatbin: $(hip_kernel_files) $(gpu_kernel_files)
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
tests_libmock_la_SOURCES = tests/support/plugins/mock.c tests/support/plugins/mock.h \
	tests/support/plugins/mock_jobs.c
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

tests_libharness_la_SOURCES = tests/support/harness.c tests/support/harness.h
tests_libharness_la_CPPFLAGS = $(test_cppflags) \
	-DTEST_PLUGINS='"$(built_tests)/mock.so:$(abs_builddir)/plugins/.libs/cpu.so"'

check_PROGRAMS = tests/output_file
tests_output_file_SOURCES = tests/support/test_output_file.c
tests_output_file_CPPFLAGS = $(test_cppflags)
tests_output_file_LDADD = $(test_libs)

include tests/core/graph/Makefile.inc
include tests/core/plan/Makefile.inc
include tests/core/run/Makefile.inc
include tests/check/Makefile.inc
include tests/plugins/cpu/Makefile.inc
include tests/plugins/common/Makefile.inc
include tests/plugins/remote/Makefile.inc
include tests/model/hub/Makefile.inc
include tests/model/quantize/Makefile.inc
include tests/model/media/Makefile.inc
include tests/model/text/Makefile.inc
include tests/model/vision/Makefile.inc
include tests/engine/Makefile.inc

check_DATA = tests/models/stamp $(EXTRA_PROGRAMS)
tests/models/stamp: $(wildcard $(srcdir)/tests/support/*.py) tests/fixtures/tokenizers.json \
	tests/fixtures/embedder_parts.json
	$(AM_V_GEN)$(PYTHON) -B $(srcdir)/tests/support/tiny_models.py tests/models && \
	  $(PYTHON) -B $(srcdir)/tests/support/tiny_embedders.py tests/models && \
	  $(PYTHON) -B $(srcdir)/tests/support/tiny_families.py tests/models && touch $@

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

check-quick:
	$(MAKE) $(AM_MAKEFLAGS) check PYTEST_ADDOPTS='-m "not slow"'

TESTS = tests/run-pytest $(check_PROGRAMS)
LOG_DRIVER = AM_TAP_AWK='$(AWK)' $(SHELL) $(top_srcdir)/build-aux/tap-driver.sh
AM_TESTS_ENVIRONMENT = CMOCKA_MESSAGE_OUTPUT=TAP PYTHON='$(PYTHON)' BUILD_DIR='$(abs_builddir)'; \
	export CMOCKA_MESSAGE_OUTPUT PYTHON BUILD_DIR;
else
check-quick: check-local
check-local:
	@echo "The tests need cmocka, pytest, pytest-xdist and the cpu plugin." >&2; exit 1
endif

clean-local:
	rm -rf tests/driver-cache tests/installed tests/models tests/machine-*

public_headers = $(srcdir)/host/include/backplane
coreincludedir = $(pkgincludedir)/core
modelincludedir = $(pkgincludedir)/model
engineincludedir = $(pkgincludedir)/engine
pkginclude_HEADERS = $(wildcard $(public_headers)/*.h)
coreinclude_HEADERS = $(wildcard $(public_headers)/core/*.h)
modelinclude_HEADERS = $(wildcard $(public_headers)/model/*.h)
engineinclude_HEADERS = $(wildcard $(public_headers)/engine/*.h)

# Both libraries are also archives, so that tests can link them with a failing allocator.
noinst_LTLIBRARIES += host/libcore.la host/libmodel.la host/libreference.la host/libcheck.la
lib_LTLIBRARIES += lib/libbackplane.la lib/libbackplane-model.la
bin_PROGRAMS = backplane

host_libcore_la_SOURCES =
include host/core/graph/Makefile.inc
include host/core/load/Makefile.inc
include host/core/plan/Makefile.inc
include host/core/run/Makefile.inc
include host/core/settings/Makefile.inc
host_libcore_la_CPPFLAGS = $(AM_CPPFLAGS) $(INIH_CFLAGS) -DSYSCONFDIR='"$(sysconfdir)"'
host_libcore_la_LIBADD = $(INIH_LIBS) -ldl

lib_libbackplane_la_SOURCES =
lib_libbackplane_la_LIBADD = host/libcore.la support/libsupport.la
lib_libbackplane_la_LDFLAGS = $(AM_LDFLAGS) -version-info 1:0:0 \
	-Wl,--version-script=$(srcdir)/host/core/exports.map
EXTRA_lib_libbackplane_la_DEPENDENCIES = host/core/exports.map

host_libmodel_la_SOURCES = host/model/open.c
include host/model/architectures/Makefile.inc
include host/model/files/Makefile.inc
include host/model/hub/Makefile.inc
include host/model/layers/Makefile.inc
include host/model/media/Makefile.inc
include host/model/quantize/Makefile.inc
include host/model/templates/Makefile.inc
include host/model/text/Makefile.inc
include host/model/vision/Makefile.inc
include host/engine/Makefile.inc
host_libmodel_la_CPPFLAGS = $(AM_CPPFLAGS) $(JANSSON_CFLAGS) $(PCRE2_CFLAGS) $(UTF8PROC_CFLAGS) \
	$(CURL_CFLAGS) $(MD_CFLAGS) $(JPEG_CFLAGS) $(PNG_CFLAGS) $(WEBP_CFLAGS)
host_libmodel_la_LIBADD = $(quantize_libraries) \
	$(JANSSON_LIBS) $(PCRE2_LIBS) $(UTF8PROC_LIBS) $(CURL_LIBS) $(MD_LIBS) \
	$(JPEG_LIBS) $(PNG_LIBS) $(WEBP_LIBS) -lm

lib_libbackplane_model_la_SOURCES =
lib_libbackplane_model_la_LIBADD = host/libmodel.la support/libsupport.la lib/libbackplane.la
lib_libbackplane_model_la_LDFLAGS = $(AM_LDFLAGS) -version-info 1:0:0 \
	-Wl,--version-script=$(srcdir)/host/model/exports.map
EXTRA_lib_libbackplane_model_la_DEPENDENCIES = host/model/exports.map
EXTRA_DIST += host/core/exports.map host/model/exports.map

include host/check/Makefile.inc
include host/trial/Makefile.inc
include host/cli/Makefile.inc
include host/server/Makefile.inc

ACLOCAL_AMFLAGS = -I m4

# Packagers replace CFLAGS and LDFLAGS, so whatever the build depends on goes here.
AM_CPPFLAGS = -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -I$(srcdir) -I$(srcdir)/host/include \
	$(XXHASH_CFLAGS)
AM_CFLAGS = -std=c11 -pthread -fvisibility=hidden -Wall -Wextra -Wshadow -Wstrict-prototypes \
	-Wmissing-prototypes -Wvla $(WERROR)
AM_LDFLAGS = -Wl,-z,defs -Wl,--as-needed
PLUGIN_LDFLAGS = $(AM_LDFLAGS) -module -avoid-version -shared

plugindir = $(libdir)/backplane/plugins-1

lib_LTLIBRARIES =
noinst_LTLIBRARIES =
plugin_LTLIBRARIES =
CLEANFILES =
EXTRA_DIST = LICENSE README.md build-aux/install-packages debian docs quickstart rpm

include etc/Makefile.inc
include man/Makefile.inc
include examples/Makefile.inc
include support/Makefile.inc
include host/Makefile.inc
include plugins/common/Makefile.inc
include plugins/cpu/Makefile.inc
include plugins/cuda/Makefile.inc
include plugins/hip/Makefile.inc
include plugins/vulkan/Makefile.inc
include plugins/opencl/Makefile.inc
include plugins/remote/Makefile.inc
include tests/Makefile.inc

# The library looks for plugins beside itself, and libtool keeps the uninstalled one in .libs.
built_plugins = lib/.libs/backplane/plugins-1
all-local: $(plugin_LTLIBRARIES) $(lib_LTLIBRARIES)
	$(AM_V_at)rm -rf $(built_plugins) && $(MKDIR_P) $(built_plugins)
	$(AM_V_at)cp -f $(srcdir)/etc/packages.ini lib/.libs/backplane/
	$(AM_V_at)for plugin in $(plugin_LTLIBRARIES); do \
	  $(LN_S) ../../../../plugins/.libs/$$(basename $$plugin .la).so $(built_plugins)/; \
	done

dist-hook:
	find $(distdir) -name __pycache__ -prune -exec rm -rf {} +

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
slowest_files =
EXTRA_DIST = LICENSE build-aux/install-packages build-aux/list-cards debian docs quickstart rpm \
	ruff.toml $(wildcard $(srcdir)/*.md)

# Makes a file from the one that has .in after its name.
fill_in_paths = $(MKDIR_P) $(@D) && sed -e 's|@VERSION[@]|$(VERSION)|g' -e 's|@bindir[@]|$(bindir)|g' \
	-e 's|@sysconfdir[@]|$(sysconfdir)|g' -e 's|@libdir[@]|$(libdir)|g' \
	-e 's|@docdir[@]|$(docdir)|g' -e 's|@examplesdir[@]|$(examplesdir)|g' $(srcdir)/$@.in >$@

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

# Make starts with the prerequisites of the rule that has a recipe. These take minutes each, and would
# otherwise come last and leave the other cores idle. The variable keeps automake's own rule.
everything = all-am
$(everything): $(slowest_files)
	@:

# The library looks for plugins beside itself, and libtool keeps the uninstalled one in .libs.
built_plugins = lib/.libs/backplane/plugins-1
all-local: $(plugin_LTLIBRARIES) $(lib_LTLIBRARIES)
	$(AM_V_at)rm -rf $(built_plugins) && $(MKDIR_P) $(built_plugins)
	$(AM_V_at)cp -f $(srcdir)/etc/packages.ini lib/.libs/backplane/
	$(AM_V_at)for plugin in $(plugin_LTLIBRARIES); do \
	  $(LN_S) ../../../../plugins/.libs/$$(basename $$plugin .la).so $(built_plugins)/; \
	done

# Whatever belongs to the source in these folders is shipped, whether or not a rule names it. The
# build may write to the same folders, so files are told apart by their names.
source_folders = host plugins support tests
source_patterns = *.c *.h *.cu *.cuh *.cl *.glsl *.py *.md *.sh
built_paths = tests/installed tests/models tests/driver-cache plugins/common/numbers.h \
	plugins/opencl/source.cl $(nodist_host_libmodel_la_SOURCES) $(embedded_page)
dist-hook:
	cd $(srcdir) && find $(source_folders) $(built_paths:%=-path % -prune -o) \
	  -type f \( $(source_patterns:%=-name '%' -o) -false \) \
	  -exec cp -p -f --parents -t '$(abspath $(distdir))' {} +
	find $(distdir) -name __pycache__ -prune -exec rm -rf {} +

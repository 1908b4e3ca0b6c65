# These are built only for what links to them.
EXTRA_LTLIBRARIES = plugins/remote/libclient.la plugins/remote/libserver.la
CLEANFILES += $(EXTRA_LTLIBRARIES)
plugins_remote_libclient_la_SOURCES = \
	plugins/remote/client.h \
	plugins/remote/peer.c \
	plugins/remote/relay.c
plugins_remote_libserver_la_SOURCES = \
	plugins/remote/server.c \
	plugins/remote/server.h \
	plugins/remote/server_memory.c \
	plugins/remote/server_plans.c \
	plugins/remote/weight_cache.c
EXTRA_LTLIBRARIES += plugins/remote/libwire.la plugins/remote/librings.la
plugins_remote_libwire_la_SOURCES = plugins/remote/protocol.h plugins/remote/wire.c
plugins_remote_libwire_la_LIBADD = support/libsupport.la
plugins_remote_librings_la_SOURCES = plugins/remote/rings.c plugins/remote/worker.h

if PLUGIN_REMOTE
plugin_LTLIBRARIES += plugins/remote.la
plugins_remote_la_SOURCES = plugins/remote/isolate.c
plugins_remote_la_LIBADD = plugins/remote/libclient.la plugins/remote/librings.la \
	plugins/remote/libwire.la -ldl
plugins_remote_la_LDFLAGS = $(PLUGIN_LDFLAGS)

# The plugin looks for it beside itself, and it for the library, so that a moved prefix works.
plugin_PROGRAMS = plugins/backplane-worker
plugins_backplane_worker_SOURCES = plugins/remote/worker.c
plugins_backplane_worker_LDADD = plugins/remote/libserver.la plugins/remote/librings.la \
	plugins/remote/libwire.la lib/libbackplane.la
plugins_backplane_worker_LDFLAGS = $(AM_LDFLAGS) -Wl,-rpath,'$$ORIGIN/../..'
endif

if PLUGIN_MPI
plugin_LTLIBRARIES += plugins/mpi.la
plugins_mpi_la_SOURCES = plugins/remote/mpi.c plugins/remote/mpi_channel.c \
	plugins/remote/mpi_channel.h
plugins_mpi_la_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CFLAGS)
plugins_mpi_la_LIBADD = plugins/remote/libclient.la plugins/remote/libserver.la \
	plugins/remote/libwire.la $(MPI_LIBS)
plugins_mpi_la_LDFLAGS = $(PLUGIN_LDFLAGS)
endif

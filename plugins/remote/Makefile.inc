# These are built only for what links to them.
EXTRA_LTLIBRARIES = plugins/remote/libclient.la plugins/remote/libserver.la \
	plugins/remote/libwire.la plugins/remote/librings.la
CLEANFILES += $(EXTRA_LTLIBRARIES)

plugins_remote_libclient_la_SOURCES = \
	plugins/remote/client/devices.c \
	plugins/remote/client/memory.c \
	plugins/remote/client/peer.c \
	plugins/remote/client/peer.h \
	plugins/remote/client/plans.c \
	plugins/remote/client/relay.h \
	plugins/remote/client/requests.c \
	plugins/remote/client/requests.h
plugins_remote_libserver_la_SOURCES = \
	plugins/remote/server/device.c \
	plugins/remote/server/device.h \
	plugins/remote/server/memory.c \
	plugins/remote/server/memory.h \
	plugins/remote/server/packings.c \
	plugins/remote/server/packings.h \
	plugins/remote/server/plans.c \
	plugins/remote/server/plans.h \
	plugins/remote/server/server.c \
	plugins/remote/server/server.h \
	plugins/remote/server/weight_cache.c \
	plugins/remote/server/weight_cache.h
plugins_remote_libwire_la_SOURCES = \
	plugins/remote/protocol/channel.h \
	plugins/remote/protocol/protocol.h \
	plugins/remote/protocol/wire.c \
	plugins/remote/protocol/wire.h
plugins_remote_libwire_la_LIBADD = support/libsupport.la
plugins_remote_librings_la_SOURCES = \
	plugins/remote/worker/rings.c \
	plugins/remote/worker/rings.h \
	plugins/remote/worker/worker.h

if PLUGIN_REMOTE
plugin_LTLIBRARIES += plugins/remote.la
plugins_remote_la_SOURCES = \
	plugins/remote/worker/launch.c \
	plugins/remote/worker/launch.h \
	plugins/remote/worker/plugin.c
plugins_remote_la_LIBADD = plugins/remote/libclient.la plugins/remote/librings.la \
	plugins/remote/libwire.la -ldl
plugins_remote_la_LDFLAGS = $(PLUGIN_LDFLAGS)

# The plugin looks for it beside itself, and it for the library, so that a moved prefix works.
plugin_PROGRAMS = plugins/backplane-worker
plugins_backplane_worker_SOURCES = plugins/remote/worker/main.c
plugins_backplane_worker_LDADD = plugins/remote/libserver.la plugins/remote/librings.la \
	plugins/remote/libwire.la lib/libbackplane.la
plugins_backplane_worker_LDFLAGS = $(AM_LDFLAGS) -Wl,-rpath,'$$ORIGIN/../..'
endif

if PLUGIN_MPI
plugin_LTLIBRARIES += plugins/mpi.la
plugins_mpi_la_SOURCES = \
	plugins/remote/mpi/plugin.c \
	plugins/remote/mpi/rank_channel.c \
	plugins/remote/mpi/rank_channel.h
plugins_mpi_la_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CFLAGS)
plugins_mpi_la_LIBADD = plugins/remote/libclient.la plugins/remote/libserver.la \
	plugins/remote/libwire.la $(MPI_LIBS)
plugins_mpi_la_LDFLAGS = $(PLUGIN_LDFLAGS)
endif

host_libmodel_la_SOURCES += \
	host/engine/announcer.c \
	host/engine/announcer.h \
	host/engine/context.c \
	host/engine/driver.c \
	host/engine/engine.c \
	host/engine/engine.h \
	host/engine/events.c \
	host/engine/events.h \
	host/engine/feeding.c \
	host/engine/generating.c \
	host/engine/guessing.c \
	host/engine/monitor.c \
	host/engine/request.h \
	host/engine/requests.c \
	host/engine/sequences.c

include host/engine/cache/Makefile.inc
include host/engine/constraints/Makefile.inc
include host/engine/drafts/Makefile.inc
include host/engine/embedding/Makefile.inc
include host/engine/images/Makefile.inc
include host/engine/importance/Makefile.inc
include host/engine/replies/Makefile.inc
include host/engine/runner/Makefile.inc
include host/engine/sampling/Makefile.inc
include host/engine/scheduler/Makefile.inc

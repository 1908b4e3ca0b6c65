host_libmodel_la_SOURCES += \
	host/engine/drafts/drafter.c \
	host/engine/drafts/drafter.h \
	host/engine/drafts/lookup.c \
	host/engine/drafts/lookup.h \
	host/engine/drafts/payoff.c \
	host/engine/drafts/payoff.h

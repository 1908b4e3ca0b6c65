host_libcore_la_SOURCES += \
	host/core/plan/assign.c \
	host/core/plan/assigner.h \
	host/core/plan/cost.c \
	host/core/plan/pins.c \
	host/core/plan/placement.c \
	host/core/plan/plan.c \
	host/core/plan/remembered.c \
	host/core/plan/residences.c \
	host/core/plan/settle.c \
	host/core/plan/state_groups.c \
	host/core/plan/streaming.c \
	host/core/plan/survey.c \
	host/core/plan/tiers.c

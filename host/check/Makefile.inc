host_libreference_la_SOURCES = \
	host/check/reference/compare.c \
	host/check/reference/compare.h \
	host/check/reference/dense.h \
	host/check/reference/elementwise.c \
	host/check/reference/images.c \
	host/check/reference/movement.c \
	host/check/reference/orderings.c \
	host/check/reference/products.c \
	host/check/reference/reference.h \
	host/check/reference/rows.c \
	host/check/reference/run.c \
	host/check/reference/state_space.c \
	host/check/reference/types/basic.c \
	host/check/reference/types/codebooks.c \
	host/check/reference/types/extra.c \
	host/check/reference/types/types.h
host_libreference_la_LIBADD = -lm

host_libcheck_la_SOURCES = \
	host/check/cases/attention.c \
	host/check/cases/cases.h \
	host/check/cases/fused/chains.c \
	host/check/cases/drawing.c \
	host/check/cases/drawing.h \
	host/check/cases/elementwise.c \
	host/check/cases/extra_types.c \
	host/check/cases/families.c \
	host/check/cases/filling.c \
	host/check/cases/images.c \
	host/check/cases/fused/layer_ends.c \
	host/check/cases/movement.c \
	host/check/cases/orderings.c \
	host/check/cases/products.c \
	host/check/cases/rows.c \
	host/check/cases/state_space.c \
	host/check/check.c \
	host/check/check.h \
	host/check/contracts.c \
	host/check/contracts.h \
	host/check/regions.c \
	host/check/regions.h \
	host/check/runner.c \
	host/check/runner.h \
	host/check/target.c \
	host/check/target.h \
	host/check/verify.c
host_libcheck_la_LIBADD = host/libreference.la

host_libreference_la_SOURCES = \
	host/check/reference.c \
	host/check/reference.h \
	host/check/reference_types.c
host_libreference_la_LIBADD = -lm

host_libcheck_la_SOURCES = \
	host/check/case.c \
	host/check/case.h \
	host/check/cases_attention.c \
	host/check/cases_chains.c \
	host/check/cases_products.c \
	host/check/cases_simple.c \
	host/check/check.c \
	host/check/check.h \
	host/check/compare.c \
	host/check/contracts.c \
	host/check/runner.c \
	host/check/verify.c
host_libcheck_la_LIBADD = host/libreference.la

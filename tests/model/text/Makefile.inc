check_PROGRAMS += tests/text
tests_text_SOURCES = tests/model/text/test_text.c
tests_text_CPPFLAGS = $(test_cppflags)
tests_text_LDADD = lib/libbackplane-model.la $(test_libs) $(UTF8PROC_LIBS)

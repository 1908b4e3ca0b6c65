EXTRA_PROGRAMS += tests/sum_pixels
tests_sum_pixels_SOURCES = tests/model/media/sum_pixels.c
tests_sum_pixels_CPPFLAGS = $(test_cppflags) $(MD_CFLAGS)
tests_sum_pixels_LDADD = host/libmodel.la support/libsupport.la lib/libbackplane.la

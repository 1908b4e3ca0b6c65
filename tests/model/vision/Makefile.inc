EXTRA_PROGRAMS += tests/crowd_images
tests_crowd_images_SOURCES = tests/model/vision/crowd_images.c
tests_crowd_images_CPPFLAGS = $(test_cppflags)
tests_crowd_images_LDADD = lib/libbackplane-model.la lib/libbackplane.la support/libsupport.la

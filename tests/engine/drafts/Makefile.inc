EXTRA_PROGRAMS += tests/predict
tests_predict_SOURCES = tests/engine/drafts/predict.c
tests_predict_CPPFLAGS = $(test_cppflags)
tests_predict_LDADD = host/libmodel.la lib/libbackplane.la support/libsupport.la -lm

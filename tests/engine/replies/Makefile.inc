EXTRA_PROGRAMS += tests/play_replies
tests_play_replies_SOURCES = tests/engine/replies/play_replies.c
tests_play_replies_CPPFLAGS = $(test_cppflags)
tests_play_replies_LDADD = host/libmodel.la support/libsupport.la lib/libbackplane.la

EXTRA_DIST += tests/server/clients.txt $(wildcard $(srcdir)/tests/server/page)

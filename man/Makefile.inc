man_MANS = man/backplane.1 man/backplane.ini.5 man/backplane-plugin.7
EXTRA_DIST += man/backplane.1.in man/backplane.ini.5.in man/backplane-plugin.7.in
CLEANFILES += $(man_MANS)

fill_man_page = $(MKDIR_P) man && sed -e 's|@VERSION[@]|$(VERSION)|g' \
	-e 's|@sysconfdir[@]|$(sysconfdir)|g' -e 's|@libdir[@]|$(libdir)|g' \
	-e 's|@docdir[@]|$(docdir)|g' -e 's|@examplesdir[@]|$(examplesdir)|g' $(srcdir)/$@.in >$@
man/backplane.1: man/backplane.1.in Makefile
	$(AM_V_GEN)$(fill_man_page)
man/backplane.ini.5: man/backplane.ini.5.in Makefile
	$(AM_V_GEN)$(fill_man_page)
man/backplane-plugin.7: man/backplane-plugin.7.in Makefile
	$(AM_V_GEN)$(fill_man_page)

doc_DATA = $(wildcard $(srcdir)/docs/*.md $(srcdir)/docs/*.svg $(srcdir)/CHANGELOG.md)
contributingdir = $(docdir)/contributing
contributing_DATA = $(wildcard $(srcdir)/docs/contributing/*.md)

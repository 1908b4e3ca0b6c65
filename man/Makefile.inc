man_MANS = man/backplane.1 man/backplane.ini.5 man/backplane-plugin.7
if SERVER
man_MANS += man/backplane-server.1
endif
EXTRA_DIST += man/backplane.1.in man/backplane.ini.5.in man/backplane-plugin.7.in \
	man/backplane-server.1.in
CLEANFILES += $(man_MANS)

man/backplane.1: man/backplane.1.in Makefile
	$(AM_V_GEN)$(fill_in_paths)
man/backplane-server.1: man/backplane-server.1.in Makefile
	$(AM_V_GEN)$(fill_in_paths)
man/backplane.ini.5: man/backplane.ini.5.in Makefile
	$(AM_V_GEN)$(fill_in_paths)
man/backplane-plugin.7: man/backplane-plugin.7.in Makefile
	$(AM_V_GEN)$(fill_in_paths)

doc_DATA = $(wildcard $(srcdir)/docs/*.md $(srcdir)/docs/*.svg $(srcdir)/CHANGELOG.md)
contributingdir = $(docdir)/contributing
contributing_DATA = $(wildcard $(srcdir)/docs/contributing/*.md)

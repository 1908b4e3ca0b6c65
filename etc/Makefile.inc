configdir = $(sysconfdir)/backplane
dist_config_DATA = etc/backplane.ini

# The program looks for it beside the library.
advicedir = $(libdir)/backplane
dist_advice_DATA = etc/packages.ini

pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = etc/backplane.pc etc/backplane-model.pc

bashcompletiondir = $(datadir)/bash-completion/completions
dist_bashcompletion_DATA = etc/completion/backplane
zshcompletiondir = $(datadir)/zsh/site-functions
dist_zshcompletion_DATA = etc/completion/_backplane

# Its folder is named lib on every system, whatever $(libdir) is.
unitdir = $(prefix)/lib/systemd/system
if SERVER
unit_DATA = etc/backplane-server.service
endif
etc/backplane-server.service: etc/backplane-server.service.in Makefile
	$(AM_V_GEN)$(fill_in_paths)
EXTRA_DIST += etc/backplane-server.service.in
CLEANFILES += etc/backplane-server.service

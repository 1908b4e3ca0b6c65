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

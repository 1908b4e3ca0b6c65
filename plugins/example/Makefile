CFLAGS ?= -O2 -Wall -Wextra
PKG_CONFIG ?= pkg-config
plugindir ?= $(shell $(PKG_CONFIG) --variable=plugindir backplane)

# A plugin takes headers from Backplane, and links to nothing of it.
example.so: example.c
	$(CC) $(CPPFLAGS) $(CFLAGS) $(shell $(PKG_CONFIG) --cflags backplane) -shared -fPIC \
	  -fvisibility=hidden -Wl,-z,defs $(LDFLAGS) $< -o $@

.PHONY: check install clean
check: example.so
	backplane check --plugin ./example.so

install: example.so
	install -D -m 644 example.so "$(DESTDIR)$(plugindir)/example.so"

clean:
	rm -f example.so

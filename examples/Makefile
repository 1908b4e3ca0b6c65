CFLAGS ?= -O2 -Wall -Wextra
PKG_CONFIG ?= pkg-config

.PHONY: all clean
all: generate classify

generate: modules = backplane-model
classify: modules = backplane jansson stb

%: %.c
	$(CC) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) $< $(shell $(PKG_CONFIG) --cflags --libs $(modules)) -o $@

clean:
	rm -f generate classify

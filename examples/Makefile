CFLAGS ?= -O2 -Wall -Wextra
PKG_CONFIG ?= pkg-config

programs = generate chat batch threads classify

.PHONY: all clean
all: $(programs)

generate batch threads: modules = backplane-model
chat: modules = backplane-model jansson
classify: modules = backplane jansson stb

%: %.c
	$(CC) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -pthread $< $(shell $(PKG_CONFIG) --cflags --libs $(modules)) -o $@

clean:
	rm -f $(programs)

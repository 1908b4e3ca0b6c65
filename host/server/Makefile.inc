if SERVER
bin_PROGRAMS += backplane-server
endif

backplane_server_SOURCES = \
	$(cli_shared_sources) \
	host/cli/serve/main.c \
	host/cli/serve/settings.c \
	host/cli/serve/settings.h \
	host/server/apis/anthropic_reply.c \
	host/server/apis/anthropic_request.c \
	host/server/apis/apis.h \
	host/server/apis/ollama_reply.c \
	host/server/apis/ollama_request.c \
	host/server/apis/openai.c \
	host/server/apis/openai.h \
	host/server/apis/openai_chat.c \
	host/server/apis/openai_completions.c \
	host/server/apis/responses_reply.c \
	host/server/apis/responses_request.c \
	host/server/base/base.h \
	host/server/base/buffer.c \
	host/server/base/json.c \
	host/server/base/statuses.c \
	host/server/http/access.c \
	host/server/http/connections.c \
	host/server/http/exchange.c \
	host/server/http/http.h \
	host/server/http/internal.h \
	host/server/http/listener.c \
	host/server/models/catalog.c \
	host/server/models/companions.c \
	host/server/models/internal.h \
	host/server/models/models.h \
	host/server/models/opening.c \
	host/server/models/residence.c \
	host/server/orders/conversation.c \
	host/server/orders/fields.c \
	host/server/orders/generation.c \
	host/server/orders/history.c \
	host/server/orders/images.c \
	host/server/orders/order.c \
	host/server/orders/orders.h \
	host/server/orders/reply.c \
	host/server/orders/reply.h \
	host/server/orders/usage.c \
	host/server/routes/embedding.c \
	host/server/routes/generating.c \
	host/server/routes/job.h \
	host/server/routes/lengths.c \
	host/server/routes/listings.c \
	host/server/routes/metrics.c \
	host/server/routes/page.c \
	host/server/routes/responding.c \
	host/server/routes/routes.c \
	host/server/routes/routes.h \
	host/server/routes/status.c \
	host/server/routes/tokens.c \
	host/server/server.c \
	host/server/server.h
backplane_server_CPPFLAGS = $(AM_CPPFLAGS) $(JANSSON_CFLAGS) $(MICROHTTPD_CFLAGS) $(UTF8PROC_CFLAGS)
backplane_server_LDADD = support/libsupport.la lib/libbackplane-model.la lib/libbackplane.la \
	$(JANSSON_LIBS) $(MICROHTTPD_LIBS) $(UTF8PROC_LIBS) -lm
backplane_server_LDFLAGS = $(backplane_LDFLAGS)

backplane_SOURCES += host/cli/serve/launch.c host/cli/serve/serve.h

# The page is built into the program. It depends on its folder too, which changes when a file goes.
page_folder = $(srcdir)/host/server/page
page_files = $(sort $(wildcard $(page_folder)/*.* $(page_folder)/*/*.*))
embedded_page = host/server/routes/page_files.c
nodist_backplane_server_SOURCES = $(embedded_page)
$(embedded_page): $(page_folder) $(page_files) $(MARKDOWN_IT) host/server/routes/embed-page Makefile
	$(AM_V_GEN)$(MKDIR_P) host/server/routes && \
	  $(SHELL) $(srcdir)/host/server/routes/embed-page $(page_folder) '$(MARKDOWN_IT)' \
	    $(page_files) >$@.new && mv $@.new $@
EXTRA_DIST += host/server/page host/server/routes/embed-page
CLEANFILES += $(embedded_page)

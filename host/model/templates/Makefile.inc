host_libmodel_la_SOURCES += \
	host/model/templates/chat.c \
	host/model/templates/engine.c \
	host/model/templates/engine.h \
	host/model/templates/evaluate.c \
	host/model/templates/expressions.c \
	host/model/templates/functions.c \
	host/model/templates/json.c \
	host/model/templates/lexer.c \
	host/model/templates/list_filters.c \
	host/model/templates/operators.c \
	host/model/templates/printing.c \
	host/model/templates/render.c \
	host/model/templates/statements.c \
	host/model/templates/string_methods.c \
	host/model/templates/syntax.h \
	host/model/templates/text.c \
	host/model/templates/text_filters.c \
	host/model/templates/value_tests.c \
	host/model/templates/values.c

host_libmodel_la_SOURCES += \
	host/engine/constraints/constraints.h \
	host/engine/constraints/patterns/patterns.h \
	host/engine/constraints/phrases/phrases.h \
	host/engine/constraints/schema/schema.h

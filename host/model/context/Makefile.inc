host_libmodel_la_SOURCES += host/model/open.c

host_libmodel_la_SOURCES += host/engine/importance/imatrix.c

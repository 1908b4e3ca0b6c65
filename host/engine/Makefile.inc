include host/engine/constraints/Makefile.inc
include host/engine/replies/Makefile.inc
include host/engine/sampling/Makefile.inc

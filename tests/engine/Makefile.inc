include tests/engine/constraints/Makefile.inc
include tests/engine/replies/Makefile.inc
include tests/engine/sampling/Makefile.inc

# In the order of kernels/all.h.
shared_kernel_sources = \
	plugins/common/kernels/arguments.h \
	plugins/common/kernels/formats.h \
	plugins/common/kernels/codes.h \
	plugins/common/kernels/extra_types/layouts.h \
	plugins/common/kernels/extra_types/codebooks.h \
	plugins/common/kernels/extra_types/codes.h \
	plugins/common/kernels/values.h \
	plugins/common/kernels/groups.h \
	plugins/common/kernels/operands.h \
	plugins/common/kernels/elementwise.h \
	plugins/common/kernels/rope.h \
	plugins/common/kernels/recurrent/runs.h \
	plugins/common/kernels/recurrent/convolution.h \
	plugins/common/kernels/recurrent/channels.h \
	plugins/common/kernels/recurrent/heads.h \
	plugins/common/kernels/movement.h \
	plugins/common/kernels/rows.h \
	plugins/common/kernels/norms.h \
	plugins/common/kernels/ranking/orderings.h \
	plugins/common/kernels/ranking/shortlist.h \
	plugins/common/kernels/ranking/experts.h \
	plugins/common/kernels/ranking/blocks.h \
	plugins/common/kernels/attention/blocks.h \
	plugins/common/kernels/attention/slices.h \
	plugins/common/kernels/attention/cuts.h \
	plugins/common/kernels/attention/general.h \
	plugins/common/kernels/attention/few_rows.h \
	plugins/common/kernels/products/weights.h \
	plugins/common/kernels/products/plain.h \
	plugins/common/kernels/products/inputs.h \
	plugins/common/kernels/products/pairs.h \
	plugins/common/kernels/products/heads.h \
	plugins/common/kernels/products/few_pairs.h \
	plugins/common/kernels/products/rounded.h \
	plugins/common/kernels/products/matvec.h \
	plugins/common/kernels/products/tiles.h \
	plugins/common/kernels/products/narrowing.h \
	plugins/common/kernels/products/register_tiles.h
shared_kernel_files = $(shared_kernel_sources) plugins/common/kernels/all.h \
	plugins/common/kernels/list.h host/include/backplane/ops.h
EXTRA_DIST += $(shared_kernel_files) plugins/common/kernels/README.md

noinst_LTLIBRARIES += plugins/common/libcommon.la plugins/common/libgpu.la
plugins_common_libcommon_la_SOURCES = \
	plugins/common/blocks.h \
	plugins/common/host_dialect.h \
	plugins/common/runtime/partition.c \
	plugins/common/runtime/partition.h
plugins_common_libcommon_la_LIBADD = support/libsupport.la -lm
plugins_common_libgpu_la_SOURCES =
include plugins/common/lowering/Makefile.inc
include plugins/common/runtime/Makefile.inc
plugins_common_libgpu_la_LIBADD = plugins/common/libcommon.la -ldl

# The numbers of ops.h as macros, for languages that can't include it.
plugins/common/numbers.h: host/include/backplane/ops.h
	$(AM_V_GEN)$(MKDIR_P) plugins/common && \
	  sed -n -E 's/^ +(BP_(OP|TYPE)_[A-Z0-9_]+) = ([0-9]+).*/#define \1 \3U/p' \
	  $(srcdir)/host/include/backplane/ops.h >$@
CLEANFILES += plugins/common/numbers.h

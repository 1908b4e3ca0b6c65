vulkan_shader_files = \
	plugins/vulkan/shaders/dialect.glsl \
	plugins/vulkan/shaders/flash.glsl \
	plugins/vulkan/shaders/kernel.comp \
	plugins/vulkan/shaders/matrix_tiles.glsl \
	plugins/vulkan/shaders/memory.glsl \
	plugins/vulkan/shaders/numbers.glsl
EXTRA_DIST += $(vulkan_shader_files)

if PLUGIN_VULKAN
plugin_LTLIBRARIES += plugins/vulkan.la
plugins_vulkan_la_SOURCES = \
	plugins/vulkan/adapters.c \
	plugins/vulkan/api.c \
	plugins/vulkan/api.h \
	plugins/vulkan/matrices.c \
	plugins/vulkan/matrices.h \
	plugins/vulkan/matrix_kernels.c \
	plugins/vulkan/memory.c \
	plugins/vulkan/pipelines.c \
	plugins/vulkan/plan.c \
	plugins/vulkan/plugin.c \
	plugins/vulkan/queue.c \
	plugins/vulkan/quirks.c \
	plugins/vulkan/recording.c \
	plugins/vulkan/spirv/folding.c \
	plugins/vulkan/spirv/spirv.h \
	plugins/vulkan/spirv/translation.c \
	plugins/vulkan/vulkan.h
plugins_vulkan_la_CPPFLAGS = $(AM_CPPFLAGS) $(VULKAN_CFLAGS)
plugins_vulkan_la_LIBADD = plugins/common/libgpu.la
plugins_vulkan_la_LDFLAGS = $(PLUGIN_LDFLAGS)

# KERNEL-VARIANT.spv, as pipelines.c lists them.
vulkan_shaders = \
	plugins/vulkan/elementwise-BASELINE.spv \
	plugins/vulkan/rope-BASELINE.spv \
	plugins/vulkan/channel_scan-BASELINE.spv \
	plugins/vulkan/row_sums-BASELINE.spv \
	plugins/vulkan/aligned_norm-BASELINE.spv \
	plugins/vulkan/cumsum-BASELINE.spv \
	plugins/vulkan/top_k-BASELINE.spv \
	plugins/vulkan/argsort-BASELINE.spv \
	plugins/vulkan/copy-BASELINE.spv \
	plugins/vulkan/gather-BASELINE.spv \
	plugins/vulkan/plain_product-BASELINE.spv \
	plugins/vulkan/cut_queries-BASELINE.spv \
	plugins/vulkan/merge_splits-BASELINE.spv \
	plugins/vulkan/short_top_k-BASELINE.spv \
	plugins/vulkan/weighted_sum-BASELINE.spv \
	plugins/vulkan/finish_heads-BASELINE.spv \
	plugins/vulkan/few_pairs-BASELINE.spv \
	plugins/vulkan/split_rows-BASELINE.spv \
	plugins/vulkan/causal_conv-BASELINE.spv \
	plugins/vulkan/head_scan-BASELINE.spv \
	plugins/vulkan/gated_delta-BASELINE.spv \
	plugins/vulkan/gated_norm-BASELINE.spv \
	plugins/vulkan/survey_parts-BASELINE.spv \
	plugins/vulkan/shortlist-BASELINE.spv \
	plugins/vulkan/pick_experts-BASELINE.spv \
	plugins/vulkan/score_blocks-BASELINE.spv \
	plugins/vulkan/select_blocks-BASELINE.spv \
	plugins/vulkan/hash_ngrams-BASELINE.spv \
	plugins/vulkan/route-BASELINE.spv \
	plugins/vulkan/to_halves-BASELINE.spv \
	plugins/vulkan/to_codes-BASELINE.spv \
	plugins/vulkan/join_tiles-BASELINE.spv \
	plugins/vulkan/attention-BASELINE.spv \
	plugins/vulkan/matvec_codes-BASELINE.spv \
	plugins/vulkan/matvec_floats-BASELINE.spv \
	plugins/vulkan/tiles-BASELINE.spv \
	plugins/vulkan/head_scan-SUBGROUPS.spv \
	plugins/vulkan/gated_delta-SUBGROUPS.spv \
	plugins/vulkan/to_halves-SUBGROUPS.spv \
	plugins/vulkan/aligned_norm-SUBGROUPS.spv \
	plugins/vulkan/finish_heads-SUBGROUPS.spv \
	plugins/vulkan/pick_experts-SUBGROUPS.spv \
	plugins/vulkan/gated_norm-SUBGROUPS.spv \
	plugins/vulkan/few_pairs-SUBGROUPS.spv \
	plugins/vulkan/few_rows-SUBGROUPS.spv \
	plugins/vulkan/matvec_codes-SUBGROUPS.spv \
	plugins/vulkan/matvec_floats-SUBGROUPS.spv \
	plugins/vulkan/code_tiles-DOT.spv \
	plugins/vulkan/matvec_codes-DOT.spv \
	plugins/vulkan/flash-MATRICES.spv \
	plugins/vulkan/matrix_tiles-MATRICES.spv
# Those of the extra weight types.
vulkan_shaders += \
	plugins/vulkan/extra/copy-BASELINE.spv \
	plugins/vulkan/extra/plain_product-BASELINE.spv \
	plugins/vulkan/extra/split_rows-BASELINE.spv \
	plugins/vulkan/extra/matvec_codes-BASELINE.spv \
	plugins/vulkan/extra/matvec_floats-BASELINE.spv \
	plugins/vulkan/extra/tiles-BASELINE.spv \
	plugins/vulkan/extra/matvec_floats-SUBGROUPS.spv \
	plugins/vulkan/extra/matvec_codes-DOT.spv \
	plugins/vulkan/extra/code_tiles-DOT.spv \
	plugins/vulkan/extra/matrix_tiles-MATRICES.spv

$(plugins_vulkan_la_OBJECTS): $(vulkan_shaders)
$(vulkan_shaders): $(vulkan_shader_files) $(shared_kernel_files) plugins/common/numbers.h
	$(AM_V_GEN)$(MKDIR_P) plugins/vulkan/extra && name=`basename $@ .spv` && \
	  flags="-DRUN=run_$${name%-*} -DONLY_$${name%-*} -DWITH_$${name#*-}" && \
	  case $$name in *-BASELINE) ;; *) flags="$$flags -DWITH_SUBGROUPS" ;; esac && \
	  case $$name in mat*|*tiles-*|route-*|to_*|finish_heads-*|few_pairs-*) flags="$$flags -DFOR_PRODUCTS" ;; esac && \
	  case $@ in */extra/*) flags="$$flags -DWITH_EXTRA_TYPES -DWITHOUT_BASIC_TYPES" ;; esac && \
	  $(GLSLC) --target-env=vulkan1.1 -O $(GLSLCFLAGS) -Werror -I. -I$(srcdir) $$flags -o $@ \
	    $(srcdir)/plugins/vulkan/shaders/kernel.comp
CLEANFILES += $(vulkan_shaders)
endif

# The HIP plugin builds these two as well.
gpu_sources = \
	plugins/cuda/driver.h \
	plugins/cuda/gpu.h \
	plugins/cuda/overlaps.c \
	plugins/cuda/plan.c \
	plugins/cuda/plugin.c \
	plugins/cuda/queues.c
gpu_kernel_files = plugins/cuda/kernels/portable.cuh plugins/cuda/kernels/ptx.cuh \
	plugins/cuda/kernels/sizes.h \
	plugins/cuda/kernels/hopper/shapes.h $(shared_kernel_files)

cuda_kernel_files = \
	plugins/cuda/kernels/all.cu \
	plugins/cuda/kernels/flash.cuh \
	plugins/cuda/kernels/flash_tiles.cuh \
	plugins/cuda/kernels/gemm.cuh \
	plugins/cuda/kernels/hopper/cache_tiles.cuh \
	plugins/cuda/kernels/hopper/coded_rows.cuh \
	plugins/cuda/kernels/hopper/copies.cuh \
	plugins/cuda/kernels/hopper/few_queries.cuh \
	plugins/cuda/kernels/hopper/few_tokens.cuh \
	plugins/cuda/kernels/hopper/many_queries.cuh \
	plugins/cuda/kernels/hopper/panels.cuh \
	plugins/cuda/kernels/hopper/stream.cuh \
	plugins/cuda/kernels/hopper/stream_inputs.cuh \
	plugins/cuda/kernels/hopper/stream_picks.cuh \
	plugins/cuda/kernels/hopper/warp_tiles.cuh \
	plugins/cuda/kernels/hopper/warpgroups.cuh \
	plugins/cuda/kernels/integer_tiles.cuh \
	plugins/cuda/kernels/tensor_cores.cuh \
	plugins/cuda/kernels/tile_parts.cuh
EXTRA_DIST += $(gpu_kernel_files) $(cuda_kernel_files)
nvcc_fatbin = $(NVCC) -std=c++17 -O3 --fatbin --threads 0 $(CUDA_GENCODE) -I$(srcdir) \
	-I$(srcdir)/host/include $(NVCCFLAGS)

if PLUGIN_CUDA
plugin_LTLIBRARIES += plugins/cuda.la
plugins_cuda_la_SOURCES = $(gpu_sources) plugins/cuda/few_tokens.c plugins/cuda/hopper.c \
	plugins/cuda/hopper.h plugins/cuda/hopper_attention.c plugins/cuda/hopper_picks.c \
	plugins/cuda/hopper_stream.c plugins/cuda/nvidia.c
plugins_cuda_la_CPPFLAGS = $(AM_CPPFLAGS) -DTOOLKIT_MAJOR=$(CUDA_MAJOR) \
	-DTARGETS='"$(CUDA_TARGETS)"'
plugins_cuda_la_LIBADD = plugins/common/libgpu.la
plugins_cuda_la_LDFLAGS = $(PLUGIN_LDFLAGS)

# Through a variable: naming the one object here would replace its rule.
$(plugins_cuda_la_OBJECTS): plugins/cuda/kernels.fatbin
# nvcc hashes its input's full path into the PTX, which would differ from one build to the next.
plugins/cuda/kernels.fatbin: $(gpu_kernel_files) $(cuda_kernel_files) plugins/cuda/targets
	$(AM_V_GEN)$(nvcc_fatbin) -o $@ -x cu /dev/null -include plugins/cuda/kernels/all.cu
# Kernels take minutes, so a new configuration rebuilds them only if it concerns them.
plugins/cuda/targets: config.status
	$(AM_V_at)$(MKDIR_P) plugins/cuda && echo '$(nvcc_fatbin)' >$@.new && \
	  { cmp -s $@.new $@ && rm $@.new || mv $@.new $@; }
slowest_files += plugins/cuda/kernels.fatbin
CLEANFILES += plugins/cuda/kernels.fatbin plugins/cuda/targets
endif

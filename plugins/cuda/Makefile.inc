cuda_kernel_sources = \
	plugins/cuda/kernels/all.cu \
	plugins/cuda/kernels/arguments.h \
	plugins/cuda/kernels/attention.cuh \
	plugins/cuda/kernels/common.cuh \
	plugins/cuda/kernels/gemm.cuh \
	plugins/cuda/kernels/matvec.cuh \
	plugins/cuda/kernels/pairs.cuh \
	plugins/cuda/kernels/plain.cuh \
	plugins/cuda/kernels/tensor_cores.cuh
EXTRA_DIST += $(cuda_kernel_sources)

if PLUGIN_CUDA
plugin_LTLIBRARIES += plugins/cuda.la
plugins_cuda_la_SOURCES = \
	plugins/cuda/driver.c \
	plugins/cuda/driver.h \
	plugins/cuda/gpu.h \
	plugins/cuda/image.c \
	plugins/cuda/lower.c \
	plugins/cuda/plan.c \
	plugins/cuda/plugin.c \
	plugins/cuda/queues.c
plugins_cuda_la_CPPFLAGS = $(AM_CPPFLAGS) -DCUDA_MAJOR=$(CUDA_MAJOR) \
	-DCUDA_TARGETS='"$(CUDA_TARGETS)"'
plugins_cuda_la_LIBADD = plugins/common/libcommon.la
plugins_cuda_la_LDFLAGS = $(PLUGIN_LDFLAGS)

# Through a variable: naming the one object here would replace its rule.
$(plugins_cuda_la_OBJECTS): plugins/cuda/kernels.fatbin
plugins/cuda/kernels.fatbin: $(cuda_kernel_sources) plugins/common/blocks.h \
	host/include/backplane/ops.h config.status
	$(AM_V_GEN)$(MKDIR_P) plugins/cuda && $(NVCC) -std=c++17 -O3 --fatbin --threads 0 \
	  $(CUDA_GENCODE) -I$(srcdir) -I$(srcdir)/host/include $(NVCCFLAGS) \
	  -o $@ $(srcdir)/plugins/cuda/kernels/all.cu
CLEANFILES += plugins/cuda/kernels.fatbin
endif

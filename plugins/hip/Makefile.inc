hip_kernel_files = plugins/hip/kernels.hip plugins/hip/matrix_cores.cuh plugins/hip/matrix_tiles.cuh
EXTRA_DIST += $(hip_kernel_files)

if PLUGIN_HIP
plugin_LTLIBRARIES += plugins/hip.la
plugins_hip_la_SOURCES = $(gpu_sources) plugins/hip/amd.c
plugins_hip_la_CPPFLAGS = $(AM_CPPFLAGS) $(HIP_CPPFLAGS) -DFOR_HIP -DTARGETS='"$(HIP_TARGETS)"'
plugins_hip_la_LIBADD = plugins/common/libgpu.la
plugins_hip_la_LDFLAGS = $(PLUGIN_LDFLAGS)

hipcc_code = HIP_PLATFORM=amd $(HIPCC) -std=c++17 -O3 --genco $(HIP_OFFLOAD) -I$(srcdir) \
	-I$(srcdir)/host/include $(WERROR) $(HIPCCFLAGS)
$(plugins_hip_la_OBJECTS): plugins/hip/kernels.hsaco
plugins/hip/kernels.hsaco: $(hip_kernel_files) $(gpu_kernel_files) plugins/hip/targets
	$(AM_V_GEN)$(hipcc_code) -o $@ $(srcdir)/plugins/hip/kernels.hip
plugins/hip/targets: config.status
	$(AM_V_at)$(MKDIR_P) plugins/hip && echo '$(hipcc_code)' >$@.new && \
	  { cmp -s $@.new $@ && rm $@.new || mv $@.new $@; }
slowest_files += plugins/hip/kernels.hsaco
CLEANFILES += plugins/hip/kernels.hsaco plugins/hip/targets
endif

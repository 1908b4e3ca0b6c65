BP_PLUGIN([opencl], [
  AC_CHECK_HEADER([CL/cl.h], [plugin_detail="OpenCL 1.2"],
    [plugin_problem="it needs the OpenCL headers"], [#define CL_TARGET_OPENCL_VERSION 120])
])

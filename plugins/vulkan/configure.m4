AC_ARG_VAR([GLSLC], [the GLSL compiler])
AC_ARG_VAR([VULKAN_CFLAGS], [flags that find the Vulkan headers])
BP_PLUGIN([vulkan], [
  AC_PATH_PROG([GLSLC], [glslc])
  vulkan_saved_flags=$CPPFLAGS
  CPPFLAGS="$CPPFLAGS $VULKAN_CFLAGS"
  AC_CHECK_DECLS([VK_KHR_portability_enumeration], [], [], [#include <vulkan/vulkan_core.h>])
  CPPFLAGS=$vulkan_saved_flags
  AS_IF([test -z "$GLSLC" || test "$ac_cv_have_decl_VK_KHR_portability_enumeration" != yes],
    [plugin_problem="it needs glslc, and Vulkan headers of 1.3.208 or later"],
    [plugin_detail="Vulkan 1.1"])
])

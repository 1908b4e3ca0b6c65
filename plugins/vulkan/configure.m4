AC_ARG_VAR([GLSLC], [the GLSL compiler])
AC_ARG_VAR([VULKAN_CFLAGS], [flags that find the Vulkan headers])
vulkan_matrices=no
BP_PLUGIN([vulkan], [
  AC_PATH_PROG([GLSLC], [glslc])
  vulkan_saved_flags=$CPPFLAGS
  CPPFLAGS="$CPPFLAGS $VULKAN_CFLAGS"
  AC_CHECK_DECLS([VK_KHR_portability_enumeration, VK_KHR_cooperative_matrix], [], [],
    [#include <vulkan/vulkan_core.h>])
  CPPFLAGS=$vulkan_saved_flags
  AS_IF([test -z "$GLSLC" || test "$ac_cv_have_decl_VK_KHR_portability_enumeration" != yes],
    [plugin_problem="it needs glslc, and Vulkan headers of 1.3.208 or later"], [
    printf '@%:@version 450\n@%:@extension GL_KHR_cooperative_matrix : require\nvoid main() {}\n' \
      >conftest.comp
    AS_IF([test "$ac_cv_have_decl_VK_KHR_cooperative_matrix" = yes &&
           $GLSLC --target-env=vulkan1.1 conftest.comp -o conftest.spv >&AS_MESSAGE_LOG_FD 2>&1],
      [vulkan_matrices=yes plugin_detail="with cooperative matrices"],
      [plugin_detail="without cooperative matrices, for slower prompts; see docs/gpus.md"])])
])
AM_CONDITIONAL([VULKAN_MATRICES], [test $vulkan_matrices = yes])

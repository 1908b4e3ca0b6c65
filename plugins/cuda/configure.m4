AC_ARG_VAR([NVCC], [the CUDA compiler])
AC_ARG_WITH([cuda-targets],
  [AS_HELP_STRING([--with-cuda-targets=LIST],
    [compute capabilities to build for, as in "80 90a"; the last also gets PTX
     @<:@those of 75 80 90a 100 120 that nvcc knows@:>@])])
BP_PLUGIN([cuda], [
  AC_PATH_PROG([NVCC], [nvcc], [], [$PATH:/usr/local/cuda/bin])
  CUDA_MAJOR=`$NVCC --version 2>/dev/null | sed -n 's/.*release \(@<:@0-9@:>@*\).*/\1/p'`
  AS_IF([test "${CUDA_MAJOR:-0}" -lt 12], [plugin_problem="it needs nvcc 12 or later"], [
    CUDA_TARGETS=`echo $with_cuda_targets | tr , ' '`
    AS_IF([test -z "$CUDA_TARGETS"], [
      for target in 75 80 90a 100 120; do
        $NVCC --list-gpu-code | grep -qx "sm_${target%a}" &&
          CUDA_TARGETS="${CUDA_TARGETS:+$CUDA_TARGETS }$target"
      done])
    for target in $CUDA_TARGETS; do
      CUDA_GENCODE="$CUDA_GENCODE -gencode=arch=compute_$target,code=sm_$target"
    done
    CUDA_GENCODE="$CUDA_GENCODE -gencode=arch=compute_${target%a},code=compute_${target%a}"
    plugin_detail="$CUDA_TARGETS, and PTX"])
])
AC_SUBST([CUDA_MAJOR])
AC_SUBST([CUDA_TARGETS])
AC_SUBST([CUDA_GENCODE])

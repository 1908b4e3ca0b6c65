AC_ARG_VAR([NVCC], [the CUDA compiler])
AC_ARG_VAR([NVCCFLAGS], [further flags for it])
AC_ARG_WITH([cuda-targets],
  [AS_HELP_STRING([--with-cuda-targets=LIST],
    [compute capabilities to build for, as in "80 90a", or "native" for this machine's cards; the
     last also gets PTX @<:@those of 75 80 90a 100 120 that nvcc knows@:>@])])

dnl Keeps those of a list that nvcc knows, in CUDA_TARGETS.
AC_DEFUN([BP_KNOWN_CUDA_TARGETS], [
  CUDA_TARGETS=
  for target in $1; do
    $NVCC --list-gpu-code | grep -qx "sm_${target%a}" &&
      CUDA_TARGETS="${CUDA_TARGETS:+$CUDA_TARGETS }$target"
  done
])

BP_PLUGIN([cuda], [
  AC_PATH_PROG([NVCC], [nvcc], [], [$PATH:/usr/local/cuda/bin])
  CUDA_MAJOR=`$NVCC --version 2>/dev/null | sed -n 's/.*release \(@<:@0-9@:>@*\).*/\1/p'`
  AS_IF([test "${CUDA_MAJOR:-0}" -lt 12], [plugin_problem="it needs nvcc 12 or later"],
    [BP_WANTED_TARGETS([cuda], [NVIDIA])])

  AS_IF([test -z "$plugin_problem"], [
    CUDA_TARGETS=$wanted_targets
    dnl A card that is newer than nvcc runs the PTX of the usual targets.
    AS_IF([test "$with_cuda_targets" = native], [BP_KNOWN_CUDA_TARGETS([$wanted_targets])])
    AS_IF([test -z "$CUDA_TARGETS"], [BP_KNOWN_CUDA_TARGETS([75 80 90a 100 120])])

    for target in $CUDA_TARGETS; do
      CUDA_GENCODE="$CUDA_GENCODE -gencode=arch=compute_$target,code=sm_$target"
    done
    CUDA_GENCODE="$CUDA_GENCODE -gencode=arch=compute_${target%a},code=compute_${target%a}"
    plugin_detail="$CUDA_TARGETS, and PTX$targets_note"])
])
AC_SUBST([CUDA_MAJOR])
AC_SUBST([CUDA_TARGETS])
AC_SUBST([CUDA_GENCODE])

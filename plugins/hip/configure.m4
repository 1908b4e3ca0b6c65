AC_ARG_VAR([HIPCC], [the HIP compiler])
AC_ARG_WITH([hip-targets],
  [AS_HELP_STRING([--with-hip-targets=LIST],
    [AMD architectures to build for, or "native" for this machine's cards @<:@those from
     gfx906 to gfx1201 that hipcc knows; docs/gpus.md lists them@:>@])])

dnl Keeps those of a list that hipcc knows, in HIP_TARGETS.
AC_DEFUN([BP_KNOWN_HIP_TARGETS], [
  AC_MSG_CHECKING([which targets hipcc knows])
  HIP_TARGETS=
  : >conftest.hip
  for target in $1; do
    HIP_PLATFORM=amd $HIPCC --genco --offload-arch=$target -E conftest.hip -o conftest.out \
      >&AS_MESSAGE_LOG_FD 2>&1 && HIP_TARGETS="${HIP_TARGETS:+$HIP_TARGETS }$target"
  done
  AC_MSG_RESULT([${HIP_TARGETS:-none}])
])

BP_PLUGIN([hip], [
  AC_PATH_PROG([HIPCC], [hipcc], [], [$PATH:/opt/rocm/bin])
  HIP_CPPFLAGS=-D__HIP_PLATFORM_AMD__
  hip_include=`AS_DIRNAME(["$HIPCC"])`/../include
  AS_IF([test -f "$hip_include/hip/hip_version.h" && ! test "$hip_include" -ef /usr/include],
    [HIP_CPPFLAGS="$HIP_CPPFLAGS -isystem $hip_include"])
  hip_saved_flags=$CPPFLAGS
  CPPFLAGS="$CPPFLAGS $HIP_CPPFLAGS"
  AC_CHECK_HEADER([hip/hip_runtime_api.h])
  CPPFLAGS=$hip_saved_flags
  AS_IF([test -z "$HIPCC" || test "$ac_cv_header_hip_hip_runtime_api_h" != yes],
    [plugin_problem="it needs hipcc and the HIP headers"], [BP_WANTED_TARGETS([hip], [AMD])])

  AS_IF([test -z "$plugin_problem"], [
    usual_targets="gfx906 gfx908 gfx90a gfx942 gfx950 gfx1030 gfx1031 gfx1032"
    usual_targets="$usual_targets gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1200 gfx1201"
    HIP_TARGETS=$wanted_targets
    AS_IF([test -z "$wanted_targets" || test "$with_hip_targets" = native],
      [BP_KNOWN_HIP_TARGETS([${wanted_targets:-$usual_targets}])])
    AS_IF([test -z "$HIP_TARGETS"], [plugin_problem="hipcc builds for no target; see config.log"])

    for target in $HIP_TARGETS; do
      HIP_OFFLOAD="$HIP_OFFLOAD --offload-arch=$target"
    done
    plugin_detail=$HIP_TARGETS$targets_note])
])
AC_SUBST([HIP_CPPFLAGS])
AC_SUBST([HIP_OFFLOAD])
AC_SUBST([HIP_TARGETS])

dnl BP_REQUIRE(VARIABLE, MODULE, DEBIAN-PACKAGE): a library that the host needs.
AC_DEFUN([BP_REQUIRE], [
  PKG_CHECK_MODULES([$1], [$2], [],
    [AC_MSG_ERROR([$2 is missing; on Debian or Ubuntu, install $3])])
])

dnl BP_PLUGIN(NAME, PROBE): adds --enable-NAME=yes|no|auto and the conditional PLUGIN_NAME.
dnl PROBE sets plugin_problem if the plugin can't be built, and may set plugin_detail.
AC_DEFUN([BP_PLUGIN], [
  AC_ARG_ENABLE([$1],
    [AS_HELP_STRING([--enable-$1@<:@=yes|no|auto@:>@], [build the $1 plugin @<:@auto@:>@])],
    [], [enable_$1=auto])
  plugin_problem=
  plugin_detail=
  AS_CASE([$enable_$1],
    [no], [plugin_problem="disabled"],
    [yes|auto], [$2],
    [AC_MSG_ERROR([--enable-$1 takes yes, no or auto, not $enable_$1])])
  AS_IF([test -n "$plugin_problem" && test "$enable_$1" = yes],
    [AC_MSG_ERROR([cannot build the $1 plugin: $plugin_problem])])
  AS_IF([test -n "$plugin_problem"],
    [plugin_verdict="no ($plugin_problem)"], [plugin_verdict="yes ($plugin_detail)"])
  plugin_summary="$plugin_summary
  `printf '%-8s' $1:` $plugin_verdict"
  AM_CONDITIONAL([PLUGIN_]m4_toupper([$1]), [test -z "$plugin_problem"])
])

dnl BP_WANTED_TARGETS(NAME, VENDOR): for a PROBE. Sets wanted_targets from --with-NAME-targets; empty
dnl means the usual ones. "native" means this machine's cards. With none of those, the plugin is left
dnl out, unless --enable-NAME demands it.
AC_DEFUN([BP_WANTED_TARGETS], [
  wanted_targets=`echo $with_$1_targets | tr , ' '`
  targets_note=
  AS_IF([test "$wanted_targets" = native], [
    wanted_targets=`$SHELL "$srcdir/build-aux/list-cards" $1`
    AS_IF([test -n "$wanted_targets"],
      [targets_note="; only for this machine's cards; --with-$1-targets= builds for all"],
      [test "$enable_$1" != yes],
      [plugin_problem="no $2 card with a driver was found; --enable-$1 builds it anyway"])])
])

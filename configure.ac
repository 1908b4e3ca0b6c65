AC_PREREQ([2.69])
AC_INIT([Backplane], [1.0.0-dev], [], [backplane])
AC_CONFIG_SRCDIR([host/core/load/host.c])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIR([m4])
AC_REQUIRE_AUX_FILE([tap-driver.sh])
dnl The makefiles find files with GNU make's functions.
AM_INIT_AUTOMAKE([1.14 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])
AC_CANONICAL_HOST

AC_PROG_CC
AC_PROG_AWK
AC_PROG_LN_S
AM_PROG_AR
LT_INIT([disable-static])
PKG_PROG_PKG_CONFIG

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
AS_IF([test "$enable_werror" = yes], [WERROR=-Werror])
AC_SUBST([WERROR])

AC_ARG_ENABLE([relocatable],
  [AS_HELP_STRING([--disable-relocatable],
    [give the program no path to its libraries, as for an installation in /usr])])
AM_CONDITIONAL([RELOCATABLE], [test "$enable_relocatable" != no])

BP_REQUIRE([INIH], [inih], [libinih-dev])
BP_REQUIRE([JANSSON], [jansson >= 2.14], [libjansson-dev])
BP_REQUIRE([PCRE2], [libpcre2-8], [libpcre2-dev])
BP_REQUIRE([UTF8PROC], [libutf8proc], [libutf8proc-dev])
BP_REQUIRE([CURL], [libcurl >= 7.87], [libcurl4-openssl-dev])
BP_REQUIRE([EDIT], [libedit], [libedit-dev])
BP_REQUIRE([MD], [libmd], [libmd-dev])
BP_REQUIRE([JPEG], [libjpeg], [libjpeg-dev])
BP_REQUIRE([PNG], [libpng >= 1.6], [libpng-dev])
BP_REQUIRE([WEBP], [libwebpdemux libwebp], [libwebp-dev])
BP_REQUIRE([XXHASH], [libxxhash >= 0.8], [libxxhash-dev])

AC_ARG_ENABLE([server],
  [AS_HELP_STRING([--enable-server@<:@=yes|no|auto@:>@], [build the HTTP server @<:@auto@:>@])],
  [], [enable_server=auto])
server_summary=yes
AS_CASE([$enable_server],
  [no], [server_summary="no (disabled)"],
  [yes], [BP_REQUIRE([MICROHTTPD], [libmicrohttpd >= 0.9.71], [libmicrohttpd-dev])],
  [auto], [PKG_CHECK_MODULES([MICROHTTPD], [libmicrohttpd >= 0.9.71], [],
    [server_summary="no (install libmicrohttpd-dev)"])],
  [AC_MSG_ERROR([--enable-server takes yes, no or auto, not $enable_server])])
AM_CONDITIONAL([SERVER], [test "$server_summary" = yes])

AC_ARG_WITH([markdown-it],
  [AS_HELP_STRING([--with-markdown-it=FILE], [the markdown-it.js to build into the server's page])],
  [], [with_markdown_it=auto])
AS_CASE([$with_markdown_it],
  [no], [MARKDOWN_IT=],
  [yes|auto], [MARKDOWN_IT=/usr/share/javascript/markdown-it/markdown-it.js],
  [MARKDOWN_IT=$with_markdown_it])
AS_IF([test -f "$MARKDOWN_IT"], [],
  [test "$with_markdown_it" != auto && test "$with_markdown_it" != no],
  [AC_MSG_ERROR([$MARKDOWN_IT is missing; on Debian or Ubuntu, install libjs-markdown-it])],
  [MARKDOWN_IT=])
AS_IF([test -z "$MARKDOWN_IT" && test "$server_summary" = yes],
  [server_summary="yes (without libjs-markdown-it, its page shows replies as plain text)"])
AC_SUBST([MARKDOWN_IT])

m4_include([plugins/cpu/configure.m4])
m4_include([plugins/cuda/configure.m4])
m4_include([plugins/hip/configure.m4])
m4_include([plugins/vulkan/configure.m4])
m4_include([plugins/opencl/configure.m4])
m4_include([plugins/remote/configure.m4])
m4_include([tests/configure.m4])

AC_CONFIG_FILES([Makefile etc/backplane.pc etc/backplane-model.pc])
AC_OUTPUT

AC_MSG_NOTICE([

Backplane $PACKAGE_VERSION
  prefix:  $prefix
  server:  $server_summary
  tests:   $tests_summary$plugin_summary
])

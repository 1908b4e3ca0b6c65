dnl Each instruction set's kernels are compiled apart, and chosen at run time.
cpu_family=other
BP_PLUGIN([cpu], [
  AS_CASE([$host_cpu],
    [x86_64], [cpu_family=x86 plugin_detail="plain, avx2, avx2-vnni, avx512, avx512-bf16, amx"],
    [aarch64], [cpu_family=arm plugin_detail="plain, neon, neon-i8mm"],
    [plugin_detail=plain])
])
AM_CONDITIONAL([CPU_X86], [test $cpu_family = x86])
AM_CONDITIONAL([CPU_ARM], [test $cpu_family = arm])

dnl With -g, GCC spends half of its time on following variables through the unrolled kernels.
AC_MSG_CHECKING([whether $CC takes -fno-var-tracking])
saved_cflags=$CFLAGS
CFLAGS="$CFLAGS -Werror -fno-var-tracking"
AC_COMPILE_IFELSE([AC_LANG_SOURCE([[int declared;]])],
  [AC_SUBST([KERNEL_CFLAGS], [-fno-var-tracking]) AC_MSG_RESULT([yes])], [AC_MSG_RESULT([no])])
CFLAGS=$saved_cflags

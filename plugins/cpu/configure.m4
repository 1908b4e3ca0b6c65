dnl Each instruction set's kernels are compiled apart, and chosen at run time.
cpu_family=other
BP_PLUGIN([cpu], [
  AS_CASE([$host_cpu],
    [x86_64], [cpu_family=x86 plugin_detail="plain, avx2, avx512, avx512-bf16"],
    [aarch64], [cpu_family=arm plugin_detail="plain, neon"],
    [plugin_detail=plain])
])
AM_CONDITIONAL([CPU_X86], [test $cpu_family = x86])
AM_CONDITIONAL([CPU_ARM], [test $cpu_family = arm])

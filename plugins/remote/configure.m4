BP_PLUGIN([remote], [
  AC_CHECK_HEADER([xxhash.h], [plugin_detail="worker processes"],
    [plugin_problem="it needs the xxHash header"])
])
BP_PLUGIN([mpi], [
  AC_CHECK_HEADER([xxhash.h],
    [PKG_CHECK_MODULES([MPI], [ompi-c], [plugin_detail="Open MPI"],
      [plugin_problem="it needs Open MPI's headers"])],
    [plugin_problem="it needs the xxHash header"])
])

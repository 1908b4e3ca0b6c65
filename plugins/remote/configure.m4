BP_PLUGIN([remote], [plugin_detail="worker processes"])
BP_PLUGIN([mpi], [
  PKG_CHECK_MODULES([MPI], [ompi-c], [plugin_detail="Open MPI"],
    [plugin_problem="it needs Open MPI's headers"])
])

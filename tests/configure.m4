PKG_CHECK_MODULES([CMOCKA], [cmocka], [have_cmocka=yes], [have_cmocka=no])
AC_ARG_VAR([PYTHON], [a Python 3 with pytest and pytest-xdist, for the tests])
AC_CACHE_CHECK([for a Python with pytest and pytest-xdist], [ac_cv_path_PYTHON], [
  AC_PATH_PROGS_FEATURE_CHECK([PYTHON], [python3],
    [AS_IF([$ac_path_PYTHON -c 'import pytest, xdist' 2>/dev/null],
       [ac_cv_path_PYTHON=$ac_path_PYTHON ac_path_PYTHON_found=:])],
    [ac_cv_path_PYTHON=no])
])
PYTHON=$ac_cv_path_PYTHON
AS_IF([test $have_cmocka = no], [tests_summary="no (they need cmocka)"],
      [test "$PYTHON" = no], [tests_summary="no (they need pytest and pytest-xdist)"],
      [test "$enable_cpu" = no], [tests_summary="no (they need the cpu plugin)"],
      [tests_summary=yes])
AM_CONDITIONAL([TESTS_ENABLED], [test "$tests_summary" = yes])

# Leave a backend out with `rpmbuild --without NAME`. CUDA needs `--with cuda`, as distributions
# don't carry its compiler. The macros cuda_targets and hip_targets choose the cards.
%bcond_with cuda
%bcond_without hip
%bcond_without mpi
%bcond_without opencl
%bcond_without vulkan
%bcond_without check

%global plugindir %{_libdir}/backplane/plugins-1
%define switch() --enable-%1=%{expand:%%{?with_%1:yes}%%{!?with_%1:no}}
%global __provides_exclude_from ^%{plugindir}/
# Device code is embedded by top-level assembly, which link-time optimization may drop or move.
%global _lto_cflags %{nil}
# RPM forbids a hyphen in a version, and sorts one with a tilde before the release.
%define tarball_version %(echo '%{version}' | tr '~' -)

Name:           backplane
Version:        1.0.0~dev
Release:        1%{?dist}
Summary:        Run language models on whatever devices a machine has
License:        MIT
Source0:        %{name}-%{tarball_version}.tar.gz

BuildRequires:  gcc make
BuildRequires:  pkgconfig(inih) pkgconfig(jansson) >= 2.14 pkgconfig(libcurl) >= 7.87 pkgconfig(libedit)
BuildRequires:  pkgconfig(libmd) pkgconfig(libpcre2-8) pkgconfig(libutf8proc)
BuildRequires:  pkgconfig(libjpeg) pkgconfig(libpng) pkgconfig(libwebp) pkgconfig(libwebpdemux)
BuildRequires:  pkgconfig(libmicrohttpd) >= 0.9.71 pkgconfig(libxxhash) >= 0.8 systemd-rpm-macros
%{?with_cuda:BuildRequires: cuda-toolkit >= 12}
%{?with_hip:BuildRequires: hipcc rocm-hip-devel}
%{?with_mpi:BuildRequires: openmpi-devel}
%{?with_opencl:BuildRequires: opencl-headers}
%{?with_vulkan:BuildRequires: glslc vulkan-headers >= 1.3.208}
%{?with_check:BuildRequires: pkgconfig(cmocka) python3-pytest python3-pytest-xdist}
Requires:       backplane-cpu%{?_isa} = %{version}-%{release}
Requires:       libbackplane-model%{?_isa} = %{version}-%{release}

%description
Backplane loads a plugin for each kind of device, and splits tensor graphs
across the devices that it finds. This package has the program, which uses the
CPU; `backplane doctor` names the package to add for a GPU.

%package server
Summary:        HTTP server for language models on Backplane
Requires:       backplane%{?_isa} = %{version}-%{release}
%description server
`backplane serve`, which answers OpenAI's, Anthropic's and Ollama's APIs and has
a web page to chat in, and a systemd unit for it.

%package -n libbackplane
Summary:        Tensor graphs across the devices of plugins
Recommends:     backplane-cpu%{?_isa}
%description -n libbackplane
Backplane's core library, and the worker process that isolates a plugin.

%package -n libbackplane-model
Summary:        Language models over Backplane's tensor graphs
Requires:       libbackplane%{?_isa} = %{version}-%{release}
%description -n libbackplane-model
The library for model files, tokenizers, chat templates, sampling and quantizing.

%package -n libbackplane-devel
Summary:        Headers and examples for Backplane's libraries and plugins
Requires:       libbackplane-model%{?_isa} = %{version}-%{release}
%description -n libbackplane-devel
What is needed to write a program or a plugin, with an example of each.

%package cpu
Summary:        Backplane plugin for CPUs
Requires:       libbackplane%{?_isa}
%description cpu
Runs on any processor, and chooses AVX2, AVX-512 or NEON kernels when it starts.

%package vulkan
Summary:        Backplane plugin for GPUs with Vulkan
Requires:       libbackplane%{?_isa} vulkan-loader%{?_isa}
Recommends:     mesa-vulkan-drivers%{?_isa}
%description vulkan
Serves any GPU that has a driver for Vulkan 1.1.

%package opencl
Summary:        Backplane plugin for devices with OpenCL
Requires:       libbackplane%{?_isa} (ocl-icd%{?_isa} or OpenCL-ICD-Loader%{?_isa})
%description opencl
Serves any device that has a driver for OpenCL 1.2.

%package cuda
Summary:        Backplane plugin for NVIDIA GPUs
Requires:       libbackplane%{?_isa}
%description cuda
Serves NVIDIA's cards from Turing on. It needs NVIDIA's driver, but not the
CUDA toolkit.

%package hip
Summary:        Backplane plugin for AMD GPUs
Requires:       libbackplane%{?_isa} rocm-hip%{?_isa}
%description hip
Serves AMD's cards through ROCm.

%package mpi
Summary:        Backplane plugin for devices on other machines
Requires:       libbackplane%{?_isa}
%description mpi
Lends the devices of every rank of an Open MPI job to the first.

%prep
%autosetup -n %{name}-%{tarball_version}

%build
%{?with_mpi:%{?_openmpi_load}}
# The libraries' folder is the system's own, so libtool must write no path to it.
%configure --docdir=%{_docdir}/%{name} --disable-relocatable --enable-server \
    --enable-cpu --enable-remote \
    %{switch cuda} %{switch hip} %{switch mpi} %{switch opencl} %{switch vulkan} \
    --with-cuda-targets='%{?cuda_targets}' --with-hip-targets='%{?hip_targets}' \
    lt_cv_sys_lib_dlsearch_path_spec='/%{_lib} %{_libdir}'
%make_build

%install
%make_install
find %{buildroot} -name '*.la' -delete
mkdir %{buildroot}%{_sysconfdir}/backplane/conf.d
# doctor must not name a package that doesn't exist.
for plugin in cuda hip opencl vulkan; do
    [ -e %{buildroot}%{plugindir}/$plugin.so ] ||
        sed -i "/^$plugin = /d" %{buildroot}%{_libdir}/backplane/packages.ini
done

%if %{with check}
%check
%make_build check-libraries VERBOSE=1
%endif

%if %{defined systemd_post}
%post server
%systemd_post backplane-server.service

%preun server
%systemd_preun backplane-server.service

%postun server
%systemd_postun_with_restart backplane-server.service
%endif

%files
%dir %{_sysconfdir}/backplane
%dir %{_sysconfdir}/backplane/conf.d
%config(noreplace) %{_sysconfdir}/backplane/backplane.ini
%{_bindir}/backplane
%{_libdir}/backplane/packages.ini
%{_datadir}/bash-completion/
%{_datadir}/zsh/
%doc %{_docdir}/%{name}/
%{_mandir}/man1/backplane.1*
%{_mandir}/man5/backplane.ini.5*

%files server
%{_bindir}/backplane-server
%{_prefix}/lib/systemd/system/backplane-server.service
%{_mandir}/man1/backplane-server.1*

%files -n libbackplane
%license LICENSE
%{_libdir}/libbackplane.so.1*
%dir %{_libdir}/backplane
%dir %{plugindir}
%{plugindir}/backplane-worker
%{plugindir}/remote.so

%files -n libbackplane-model
%{_libdir}/libbackplane-model.so.1*

%files -n libbackplane-devel
%{_includedir}/backplane/
%{_libdir}/libbackplane*.so
%{_libdir}/pkgconfig/backplane*.pc
%{_datadir}/backplane/
%{_mandir}/man7/backplane-plugin.7*

%files cpu
%{plugindir}/cpu.so

%if %{with vulkan}
%files vulkan
%{plugindir}/vulkan.so
%endif

%if %{with opencl}
%files opencl
%{plugindir}/opencl.so
%endif

%if %{with cuda}
%files cuda
%{plugindir}/cuda.so
%endif

%if %{with hip}
%files hip
%{plugindir}/hip.so
%endif

%if %{with mpi}
%files mpi
%{plugindir}/mpi.so
%endif

%changelog
* Fri Dec 25 2026 The Backplane developers <developers@backplane.invalid> - 1.0.0~dev-1
- First packages.

Name: modelintake-loaders
Version: %{package_version}
Release: 1
Summary: Loaders for modelintake's trial of each model
License: See the bill of materials
AutoReqProv: no
Requires: modelintake = %{version}-%{release}, glibc >= %{glibc}

%description
llama-cpp-python, and Transformers with the CPU build of PyTorch. Also a
unit, off by default, that serves the installed GGUF models on loopback.

%install
cp -a %{tree}/. %{buildroot}

%files
%defattr(-,root,root)
/usr/lib/modelintake-loaders
/usr/lib/systemd/system/*

%posttrans
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    systemctl try-restart modelintake.service modelintake-llama.service || true
fi

%preun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
    systemctl disable --now modelintake-llama.service modelintake-llama-restart.path || true
fi

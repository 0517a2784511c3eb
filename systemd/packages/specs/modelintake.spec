Name: modelintake
Version: %{package_version}
Release: 1
Summary: Front door for AI models on an air-gapped box
License: See the bill of materials
AutoReqProv: no
Requires: glibc >= %{glibc}, systemd >= 239
Recommends: systemd-udev, cryptsetup, ntfs-3g, bindfs, gnupg2, openssh-clients, minisign
Suggests: modelintake-loaders

%description
Takes models from USB sticks and a drop folder, checks their format and
their provenance, and hands those that pass to the runtimes.

%install
cp -a %{tree}/. %{buildroot}

%files
%defattr(-,root,root)
/usr/bin/modelintake
/usr/lib/modelintake
/usr/lib/systemd/*/*
/usr/lib/udev/rules.d/*
/usr/lib/sysusers.d/*
/usr/lib/tmpfiles.d/*
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/*/*
/usr/share/man/man1/*
/usr/share/doc/modelintake

%pre
# The daemon loads code as it needs it, and must not mix two releases.
if [ "$1" -gt 1 ]; then
    /usr/lib/modelintake/bin/service stop
fi

%post
set -e
/usr/lib/modelintake/bin/service prepare
# Afterwards the admin's choice stands.
if [ "$1" = 1 ]; then
    systemctl --quiet --no-reload enable modelintake.service modelintake-verify.timer
fi

%posttrans
# Only now are the last release's files gone.
/usr/lib/modelintake/bin/service start

%preun
if [ "$1" = 0 ]; then
    /usr/lib/modelintake/bin/service stop
    systemctl --quiet --no-reload disable modelintake.service modelintake-verify.timer || true
fi

%postun
if [ "$1" = 0 ]; then
    [ ! -d /run/systemd/system ] || systemctl daemon-reload
    echo "Kept: the models and the ledger in /var/lib/modelintake, the policy and keys in /etc/modelintake."
fi

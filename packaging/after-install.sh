#!/bin/sh
# After an install or an upgrade, of the deb or the RPM. It never fails, and leaves the database to the admin.
prefix=/opt/slurm-gpustats

if [ ! -e /etc/sgpu/sgpu.toml ]; then
    echo "slurm-gpustats: set it up with 'sgpu admin install'. The guide is /usr/share/doc/slurm-gpustats/docs/admins/install.md."
elif grep -qs "^python=$prefix/" /etc/sgpu/prolog.sh; then
    "$prefix/bin/sgpu" admin install --no-database >/dev/null ||
        echo "slurm-gpustats: the hooks were not renewed; run 'sgpu admin install --no-database'." >&2
    echo "slurm-gpustats: run 'sgpu admin migrate' once for the cluster. Until then, records wait on the nodes."
elif [ -e /etc/sgpu/prolog.sh ]; then
    echo "slurm-gpustats: the hooks run another install; '$prefix/bin/sgpu admin install --no-database' moves them to this one."
fi
# With ProtectHome=yes, as earlier releases wrote it, PostgreSQL's client cannot use TLS.
for unit in /etc/systemd/system/sgpu-serve.service /etc/systemd/system/sgpu-web.service; do
    if grep -qsx ProtectHome=yes "$unit"; then
        sed -i 's/^ProtectHome=yes$/ProtectHome=tmpfs\nPrivateTmp=yes/' "$unit"
        [ ! -d /run/systemd/system ] || systemctl daemon-reload
    fi
done
# Sync now sends mail, whose delivery systemd must not cut short.
unit=/etc/systemd/system/sgpu-sync.service
if [ -f "$unit" ] && ! grep -q ^KillMode= "$unit"; then
    sed -i 's/^Type=oneshot$/&\nKillMode=process/' "$unit"
    [ ! -d /run/systemd/system ] || systemctl daemon-reload
fi
[ ! -d /run/systemd/system ] || systemctl try-restart sgpu-serve.service sgpu-web.service 2>/dev/null
exit 0

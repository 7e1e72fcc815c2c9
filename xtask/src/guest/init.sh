#!/busybox sh
# shellcheck shell=sh
# The guest's first process: makes the machine's files its root, and hands over to run.sh.
set -e
/busybox mkdir -p /bin /machine /changes /guest
/busybox --install -s /bin
export PATH=/bin

for module in /module-*; do
    insmod "$module"
done

options=trans=virtio,version=9p2000.L,msize=262144
mount -t 9p -o "$options,ro,cache=loose" root /machine
mount -t tmpfs changes /changes
mkdir /changes/files /changes/work
mount -t overlay -o "lowerdir=/machine${programs-},upperdir=/changes/files,workdir=/changes/work" guest /guest
# A guest of another architecture is told, as a boot argument, where its own programs are.
if [ -n "${programs-}" ]; then
    mkdir /guest/machine
    mount --bind /machine /guest/machine
fi

mount -t proc proc /guest/proc
mount -t sysfs sysfs /guest/sys
mount -t devtmpfs devtmpfs /guest/dev
mount -t tmpfs run /guest/run
mkdir -p /guest/dev/pts /guest/run/exchange
mount -t devpts devpts /guest/dev/pts
mount -t 9p -o "$options" exchange /guest/run/exchange

exec switch_root /guest /bin/sh /run/exchange/run.sh

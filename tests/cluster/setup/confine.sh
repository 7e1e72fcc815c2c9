#!/bin/sh
# The first process of a machine. It hides from kubelet and containerd all that they would
# otherwise change on the real one, says "ready", and then only reaps orphans.
set -eu
if [ $$ != 1 ]; then
    echo "this must be the first process of new namespaces" >&2
    exit 1
fi
name=$1
echo "$name" >/proc/sys/kernel/hostname

mount -t tmpfs run /mnt
mkdir /mnt/lab /mnt/tmp /mnt/stand-ins
mount --rbind /run/lab /mnt/lab
mount --no-mtab --move /mnt /run
for directory in /var/lib /var/log /dev/shm; do
    mount -t tmpfs "$name" "$directory"
done

# The new cgroup mounts are rooted at this machine's own cgroup. Only hierarchies that exist are
# mounted, since mounting another would create it for the whole kernel.
layout=$(stat -f -c %T /sys/fs/cgroup)
umount -l /sys
mount -t sysfs sysfs /sys
mount -o remount,bind,ro /sys
if [ "$layout" = cgroup2fs ]; then
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    # A cgroup that hands out controllers may hold no process.
    mkdir /sys/fs/cgroup/system
    echo 1 >/sys/fs/cgroup/system/cgroup.procs
else
    mount -t tmpfs cgroups /sys/fs/cgroup
    while IFS=: read -r _ controllers _; do
        directory=/sys/fs/cgroup/${controllers#name=}
        case $controllers in
        "") directory=/sys/fs/cgroup/unified && set -- -t cgroup2 ;;
        name=*) set -- -t cgroup -o "none,$controllers" ;;
        *) set -- -t cgroup -o "$controllers" ;;
        esac
        mkdir "$directory"
        mount "$@" cgroup "$directory"
    done </proc/self/cgroup
fi

# Only the sysctls under net/ belong to this machine. kubelet checks six others, and gets files.
mount --bind /proc/sys/net /proc/sys/net
mount --rbind /proc/sys /proc/sys
mount -o remount,bind,ro /proc/sys
stand_in() {
    file=/run/stand-ins/${1##*/}
    echo "$2" >"$file"
    mount --bind "$file" "$1"
}
stand_in /proc/sys/vm/overcommit_memory 1
stand_in /proc/sys/vm/panic_on_oom 0
stand_in /proc/sys/kernel/panic 10
stand_in /proc/sys/kernel/panic_on_oops 1
stand_in /proc/sys/kernel/keys/root_maxkeys 1000000
stand_in /proc/sys/kernel/keys/root_maxbytes 25000000
stand_in /etc/resolv.conf ""
mount --bind /dev/null /dev/kmsg

# Likewise every other file system that the real machine has mounted.
findmnt -rn -o TARGET | grep -Ev '^/(dev|proc|run|sys|var/lib|var/log|etc/resolv.conf)(/|$)' |
    while read -r target; do
        mount -o remount,bind,ro "$target" || [ "$target" != / ]
    done
# unshare made every mount private, so these peer groups are new.
mount --make-rshared /

echo ready
sleep infinity &
wait

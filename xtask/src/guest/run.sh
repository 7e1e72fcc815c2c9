# shellcheck shell=sh
# Runs "$@" in the guest and powers off. xtask puts lines before these that set "$@" and $MODULES.
export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/root

mkdir -p /lib/modules
ln -sfnT "$MODULES" "/lib/modules/$(uname -r)"

# A job of its own session gets the console as its terminal, and so Ctrl-C.
setsid --ctty --wait "$@"
echo $? >/run/exchange/status
busybox poweroff -f

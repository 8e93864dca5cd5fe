#!/bin/sh
# Adds guestd to the guest that this runs in, and starts it. Options go to `guestctl image install`.
set -eu
"$(dirname "$0")/guestctl" image install / "$@"

# SIGHUP has a running agent make way for the new one once no command runs.
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    systemctl kill --kill-who=main --signal=HUP guestd.service 2>/dev/null || systemctl start guestd
elif [ -e /run/openrc/started/guestd ]; then
    rc-service guestd upgrade
elif [ -e /run/openrc/softlevel ]; then
    rc-service guestd start
elif grep -qsx guestd /proc/1/comm; then
    kill -HUP 1
fi

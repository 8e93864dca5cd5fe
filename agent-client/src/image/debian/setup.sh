#!/bin/sh
# Runs inside a new Debian tree and makes it a guest that boots quickly. $1 is the CPU's Debian name.
set -eu
export HOME=/root
unset TMPDIR
work=$(mktemp -d)
cd "$work"
[ ! -s /tmp/ca.pem ] || export NODE_EXTRA_CA_CERTS=/tmp/ca.pem

echo "I: installing tsx"
npm install --global --ignore-scripts --no-audit --no-fund --no-update-notifier tsx@4
rm -rf /root/.npm

# The hypervisor loads the kernel from outside the disk, so apt must not manage it.
echo "I: installing the kernel"
package=$(apt-cache depends "linux-image-cloud-$1" | awk '/Depends: linux-image/ { print $2; exit }')
release=${package#linux-image-}
apt-get -qq -o APT::Sandbox::User=root download "$package"
dpkg --extract "$package"_*.deb kernel
mkdir -p /usr/lib/modules
find kernel -type d -path "*/lib/modules/$release" -exec mv {} /usr/lib/modules/ \; -prune
depmod "$release"

# Hypervisors start an unpacked x86 kernel fastest, and Firecracker takes no other.
packed=kernel/boot/vmlinuz-$release
header() { od -An -tu"$2" -j"$1" -N"$2" "$packed"; }
if [ "$1" = amd64 ]; then
    start=$((($(header 497 1) + 1) * 512 + $(header 584 4)))
    tail -c +$((start + 1)) "$packed" | head -c $(($(header 588 4) - 4)) | zstd -dq >/boot/kernel
else
    cp "$packed" /boot/kernel
fi

# The initrd only loads the virtio drivers, which stands in for udev, and mounts the root.
mkdir -p initrd/bin initrd/dev initrd/modules initrd/proc initrd/root
cp /usr/bin/busybox initrd/bin/
modprobe --set-version "$release" --all --show-depends \
    virtio_pci virtio_mmio virtio_blk ext4 virtio_net vmw_vsock_virtio_transport |
    awk '$1 == "insmod" && !seen[$2]++ { print 100 + NR, $2 }' |
    while read -r order module; do
        busybox xzcat "$module" >"initrd/modules/$order-$(basename "$module" .xz)"
    done
cat >initrd/init <<'END'
#!/bin/busybox sh
busybox mount -t devtmpfs dev /dev
busybox mount -t proc proc /proc
for module in /modules/*; do busybox insmod "$module"; done
root=/dev/vda init=/sbin/init mode=rw
read -r options </proc/cmdline
for option in $options; do
    case $option in
    root=*) root=${option#*=} ;;
    init=*) init=${option#*=} ;;
    ro | rw) mode=$option ;;
    esac
done
busybox mount -t ext4 -o "noatime,$mode" "$root" /root
busybox mount --move /dev /root/dev
exec busybox switch_root /root "$init" "$@"
END
chmod +x initrd/init
(cd initrd && find . | busybox cpio -o -H newc) >/boot/initrd

echo "I: setting up the boot"
cat >/usr/local/sbin/prepare-guest <<'END'
#!/bin/sh
# Grows the root file system to its disk, and configures the network card if there is one.
read -r sectors </sys/block/vda/size
read -r known </var/lib/root-sectors
[ "$sectors" = "$known" ] || { resize2fs /dev/vda && echo "$sectors" >/var/lib/root-sectors; }
[ ! -e /sys/class/net/eth0 ] || udhcpc -i eth0 -b -t 5 -T 1
END
chmod +x /usr/local/sbin/prepare-guest
echo 0 >/var/lib/root-sectors
cat >/etc/systemd/system/prepare-guest.service <<'END'
[Unit]
Description=Grow the disk and configure the network
DefaultDependencies=no
Before=guestd.service network.target

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/usr/local/sbin/prepare-guest

[Install]
WantedBy=multi-user.target
END
systemctl --quiet enable prepare-guest.service

# Nothing below has work to do in a VM without udev or logins, and each would slow the boot.
mkdir -p /etc/systemd/system-generators
for generator in /usr/lib/systemd/system-generators/*; do
    case $generator in
    *fstab* | *sysv*) ;;
    *) ln -s /dev/null "/etc/systemd/system-generators/${generator##*/}" ;;
    esac
done
systemctl --quiet mask getty.target timers.target systemd-logind.service tmp.mount \
    dev-hugepages.mount sys-fs-fuse-connections.mount sys-kernel-config.mount \
    sys-kernel-debug.mount sys-kernel-tracing.mount modprobe@.service kmod-static-nodes.service \
    ldconfig.service e2scrub_reap.service systemd-binfmt.service systemd-firstboot.service \
    systemd-journal-catalog-update.service systemd-journal-flush.service systemd-pstore.service \
    systemd-machine-id-commit.service systemd-random-seed.service \
    systemd-remount-fs.service systemd-sysusers.service systemd-update-done.service \
    systemd-tmpfiles-setup-dev-early.service systemd-tmpfiles-setup-dev.service

# Drop what was copied from the host, and what clones must not share.
echo sandbox >/etc/hostname
printf '127.0.0.1 localhost sandbox\n::1 localhost\n' >/etc/hosts
: >/etc/resolv.conf
: >/etc/machine-id

# Not all of /tmp: mmdebstrap's apt.conf is there, and without it apt would act on the host.
rm -rf "$work" /tmp/ca.pem

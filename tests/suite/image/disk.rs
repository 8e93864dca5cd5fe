//! Raw and qcow2 disks.

use serde_json::json;

use super::*;

const RAW: &str = "mke2fs -q -t ext4 -d root disk 8M";

/// Partition 1 is like /boot, and 2 and 3 are made from the directories named.
fn partitioned(label: &str, second: &str, third: &str) -> String {
    format!(
        "mkdir boot; touch boot/vmlinuz; truncate -s 26M disk
         printf 'label: {label}\\n1MiB,8MiB\\n9MiB,8MiB\\n17MiB,8MiB\\n' | sfdisk -q disk
         make() {{ mke2fs -Fq -t ext4 -E offset=$(($1 << 20)) -d $2 disk 8M; }}
         make 1 boot; make 9 {second}; make 17 {third}"
    )
}

/// Checks the file system at `offset` MiB of the raw disk `disk`, and what was added to it.
fn assert_installed(shop: &Workshop, disk: &str, offset: u32) {
    let found = shop.sh(&format!(
        "disk='{disk}?offset={}'; e2fsck -fn $disk >/dev/null
         debugfs -R 'cat /usr/bin/guestd' $disk | cmp - agent
         debugfs -R 'cat /etc/passwd' $disk | cut -d: -f1,3
         debugfs -R 'ls -p /' $disk | grep buddy | cut -d/ -f3-6",
        offset << 20
    ));
    assert_eq!(found, "root:0\ndaemon:999\nbuddy:997\n040755/997/997/buddy\n");
}

#[test]
fn a_raw_disk_is_changed_once() {
    let shop = Workshop::new(&format!("{RAW}; mv disk 'my disk?,.img'; chmod 640 my*"));
    shop.install("my*");
    assert_eq!(shop.sh("stat -c %a my*; cp my* copy"), "640\n");
    assert_installed(&shop, "copy", 0);
    let before = shop.contents();
    assert_eq!(shop.install("my*")["changed"], json!([]));
    assert_eq!(shop.contents(), before);
}

#[test]
fn a_disk_needs_no_root_and_a_directory_says_that_it_does() {
    let shop =
        Workshop::new(&format!("{RAW}; cp \"$GUESTCTL\" guestctl; cp agent guestd; chmod 777 ."));
    let user = if geteuid().is_root() {
        "setpriv --reuid 65534 --regid 65534 --clear-groups"
    } else {
        "env -u LD_PRELOAD"
    };
    shop.sh(&format!("{user} ./guestctl image install disk"));
    assert_installed(&shop, "disk", 0);
    let ran = shop.run(&format!("{user} ./guestctl image install root"));
    assert!(ran.status == 125 && ran.stderr.contains("needs root"), "{ran:?}");
}

#[test]
fn the_root_partition_is_found_and_the_rest_is_untouched() {
    for label in ["gpt", "dos"] {
        let shop =
            Workshop::new(&format!("{}; cp disk before", partitioned(label, "root", "boot")));
        shop.install("disk");
        assert_installed(&shop, "disk", 9);
        shop.sh("cmp -n 9M disk before && cmp -i 17M disk before");
    }
}

#[test]
fn two_possible_roots_take_a_choice() {
    let shop = Workshop::new(&partitioned("gpt", "root", "root"));
    shop.assert_refuses("disk", "pass --partition");
    shop.assert_refuses("disk --partition 7", "partition 7");
    shop.install("disk --partition 3");
    assert_installed(&shop, "disk", 17);
}

#[test]
fn a_qcow2_disk_keeps_its_snapshots_and_its_backing_file() {
    let shop = Workshop::new(&format!(
        "{}; qemu-img convert -c -O qcow2 disk base; qemu-img create -q -f qcow2 -F qcow2 -b base top
         qemu-img snapshot -c earlier top; cp base base-before",
        partitioned("gpt", "root", "boot")
    ));
    shop.install("top");
    shop.sh("qemu-img check -q top; cmp base base-before; qemu-img convert top now
        qemu-img convert -l earlier top then; cmp then disk");
    assert!(shop.sh("qemu-img info top").contains("backing file: base\n"));
    assert_installed(&shop, "now", 9);
}

#[test]
fn links_on_a_disk_are_followed_as_the_guest_would() {
    let long = "a".repeat(80);
    let shop = Workshop::new(&format!(
        "mkdir root/{long}; rmdir root/usr/bin; ln -s ../../../{long} root/usr/bin; {RAW}"
    ));
    shop.install("disk");
    shop.sh(&format!("debugfs -R 'cat /{long}/guestd' disk | cmp - agent"));
}

#[test]
fn an_unsuitable_disk_is_left_as_it_was() {
    for (script, why) in [
        ("head -c 1M /dev/zero >disk", "holds no ext2, ext3 or ext4"),
        (&format!("{RAW}; yes | head -c 9M >>agent || true"), "file system is full"),
        (&format!("{RAW}; debugfs -w -R 'feature needs_recovery' disk"), "was not shut down"),
        (
            &format!("{RAW}; debugfs -w -R 'set_inode_field /bin links_count 9' disk"),
            "e2fsck failed",
        ),
        (&format!("echo 'LABEL=usr /usr ext4 defaults' >root/etc/fstab; {RAW}"), "separate /usr"),
    ] {
        let shop = Workshop::new(script);
        shop.assert_refuses("disk", why);
        shop.sh("qemu-img convert -f raw -O qcow2 disk disk.qcow2");
        shop.assert_refuses("disk.qcow2", why);
    }
}

//! Root directories.

use serde_json::json;

use super::*;

const SUDO: &str = "touch root/usr/bin/sudo; echo 'root ALL=(ALL) ALL' >root/etc/sudoers";

#[test]
fn the_user_gets_a_free_system_uid_and_its_directories() {
    let shop = Workshop::new(
        "echo 'root:*:1::::::' >root/etc/shadow; chown 0:42 root/etc/shadow; chmod 640 root/etc/shadow",
    );
    assert_eq!(shop.install("root")["uid"], 997);
    assert_eq!(
        shop.sh("cd root; tail -n 2 etc/passwd; tail -qn 1 etc/group etc/shadow
            stat -c '%n %a %u:%g' buddy home/buddy etc/shadow usr/bin/guestd etc/sudoers.d/guestd"),
        "daemon:x:999:998::/:/bin/false\n\
         buddy:x:997:997::/home/buddy:/bin/sh\n\
         buddy:x:997:\n\
         buddy:!:::::::\n\
         buddy 755 997:997\n\
         home/buddy 755 997:997\n\
         etc/shadow 640 0:42\n\
         usr/bin/guestd 755 0:0\n\
         etc/sudoers.d/guestd 440 0:0\n"
    );
}

#[test]
fn each_init_gets_its_own_start_up_file() {
    for (script, init, link, target) in [
        (
            "mkdir -p root/lib/systemd; touch root/lib/systemd/systemd root/sbin/openrc-run
             ln -s /lib/systemd/systemd root/sbin/init",
            "systemd",
            "etc/systemd/system/multi-user.target.wants/guestd.service",
            "/lib/systemd/system/guestd.service",
        ),
        (
            "touch root/sbin/{init,openrc-run}",
            "openrc",
            "etc/runlevels/default/guestd",
            "/etc/init.d/guestd",
        ),
        ("", "pid1", "sbin/init", "/usr/bin/guestd"),
        ("rm -r root/*", "pid1", "sbin/init", "/usr/bin/guestd"),
    ] {
        let shop = Workshop::new(script);
        assert_eq!(shop.install("root")["init"], init);
        assert_eq!(shop.sh(&format!("test -s root{target}; readlink root/{link}")).trim(), target);

        let before = shop.contents();
        let again = shop.install("root");
        assert_eq!((&again["init"], &again["changed"]), (&json!(init), &json!([])));
        assert_eq!(shop.contents(), before);
    }
}

#[test]
fn what_the_image_has_is_kept() {
    let shop = Workshop::new(
        "printf '\\nbuddy:x:1234:100::/srv:/bin/zsh\\n' >>root/etc/passwd
         mkdir root/{buddy,etc/guestd}; chown 1234 root/buddy
         echo mine | tee root/{buddy/work,etc/guestd/config.toml,sbin/init}",
    );
    let kept = "cd root; cat etc/passwd etc/group buddy/work etc/guestd/config.toml sbin/init";
    let before = shop.sh(kept);
    let installed = shop.install("root");
    assert_eq!(installed["uid"], 1234);
    assert!(installed["notes"].to_string().contains("init=/usr/bin/guestd"), "{installed}");
    assert_eq!(shop.sh(kept), before);

    shop.sh("echo newer >>agent");
    assert_eq!(shop.install("root")["changed"], json!(["/usr/bin/guestd"]));
    shop.sh("cmp agent root/usr/bin/guestd");
}

#[test]
fn sudo_is_granted_withheld_or_missed() {
    let ran = Workshop::new("").try_install("root");
    assert!(ran.json()["sudo"] == false && ran.stderr.contains("has no sudo"), "{ran:?}");

    let shop = Workshop::new(SUDO);
    assert_eq!(shop.install("root --no-sudo")["sudo"], false);
    shop.sh("test ! -e root/etc/sudoers.d");
    assert_eq!(shop.install("root")["sudo"], true);
    assert_eq!(shop.sh("cat root/etc/sudoers"), "root ALL=(ALL) ALL\n#includedir /etc/sudoers.d\n");
    assert_eq!(shop.install("root --no-sudo")["changed"], json!(["/etc/sudoers.d/guestd"]));
    shop.sh("test ! -e root/etc/sudoers.d/guestd");
}

#[test]
fn links_never_lead_out_of_the_image() {
    for link in
        ["etc", "etc/passwd", "etc/sudoers.d", "usr/bin", "usr/bin/guestd", "buddy", "home", "sbin"]
    {
        for outside in ["$PWD/outside", "$(realpath --relative-to root/$(dirname $link) outside)"] {
            let shop = Workshop::new(&format!(
                "link={link}; mkdir outside; cp -a root/. outside; echo theirs >outside/usr/bin/guestd
                 target={outside}/$link; rm -rf root/$link; ln -s $target root/$link"
            ));
            let outside = "find outside -printf '%p %m %U %s %T@\\n' | sort";
            let before = shop.sh(outside);
            shop.install("root");
            assert_eq!(shop.sh(outside), before, "{link}");
        }
    }
}

#[test]
fn an_agent_that_the_image_could_not_run_is_refused() {
    let shop =
        Workshop::new("echo guestd.v1 >text; cat /bin/true text >dynamic; cp /bin/true other");
    shop.assert_refuses("root --agent text", "not a Linux build of guestd");
    shop.assert_refuses("root --agent other", "not a Linux build of guestd");
    shop.assert_refuses("root --agent absent", "cannot read the agent");
    shop.assert_refuses("root --agent dynamic", "ld-linux");
    shop.sh("install -D /dev/null root$(ldd /bin/true | grep -o '/lib[^ ]*ld-linux[^ ]*')");
    shop.assert_refuses("root --agent dynamic", "needs libc.so.6, which");
    shop.sh("install -D /dev/null root/lib/libc.so.6");
    shop.assert_refuses("root --agent dynamic", "libc.so.6 with GLIBC_");
    shop.sh("cp arm-program root/bin/sh");
    shop.assert_refuses("root", "the image is for ARM");
}

#[test]
fn an_unsuitable_image_is_left_as_it_was() {
    for (script, why) in [
        ("rm -r root/*; touch root/notes.txt", "has no etc or bin"),
        ("touch root/buddy", "/buddy in the image is not a directory"),
        ("mkdir root/usr/bin/guestd", "is a directory"),
        ("ln -s guestd root/etc/guestd", "loop of symbolic links"),
        ("rm root/etc/group; mkfifo root/etc/group", "must be a regular file"),
        ("printf '\\nbuddy:x:0:0::/:/bin/sh' >>root/etc/passwd", "uid 0"),
        // This one fails only once the accounts have been written.
        ("mkdir -p root/usr/bin/guestd.guestd-new/obstacle", "cannot write"),
    ] {
        Workshop::new(script).assert_refuses("root", why);
    }
}

//! A peer: OpenSSH on a private loopback port, with one multiplexed AES-GCM connection.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use guestd_tests::{tool, wait_until};
use nix::unistd::geteuid;
use tempfile::TempDir;

use crate::setup::succeed;

/// How sshd and ssh are set up. Either way sshd has a namespace of its own, so that it needs no
/// account on this machine.
struct Setup {
    /// Runs in the server's directory, with sshd as `$0`.
    script: &'static str,
    namespaces: &'static [&'static str],
    server_config: &'static str,
    client_config: &'static str,
}

/// With no PAM, profile or locale: as fast as it gets.
const STRIPPED: Setup = Setup {
    script: r#"mount --bind passwd /etc/passwd
        exec unshare --user --map-user=60123 --map-group=60123 "$0" -D -f sshd_config"#,
    namespaces: &["--user", "--map-root-user", "--mount"],
    server_config: "UsePAM no",
    client_config: "",
};

/// With the files that Debian's packages and `adduser` install.
const AS_SHIPPED: Setup = Setup {
    script: r#"package=$(dirname "$(realpath "$0")")/../..
        cat "$package/usr/share/openssh/sshd_config" >>sshd_config
        cp -r /etc/pam.d . && cp "$package/etc/pam.d/sshd" pam.d
        cp -r /etc/skel/. . && chmod 755 .
        mount --bind passwd /etc/passwd && mount --bind pam.d /etc/pam.d
        mount -t tmpfs none /run && mount -t tmpfs none /var/log && mkdir /run/sshd
        exec "$0" -D -f "$PWD/sshd_config" -E /var/log/sshd"#,
    namespaces: &["--mount"],
    server_config: "",
    client_config: "Include /etc/ssh/ssh_config",
};

pub struct Ssh {
    directory: TempDir,
    master: Child,
    server: Child,
}

impl Ssh {
    /// The name of the server in [`config`](Self::config).
    pub const HOST: &str = "peer";

    pub fn stripped() -> Self {
        Self::start(&STRIPPED)
    }

    /// `None` without root, which PAM needs.
    pub fn as_shipped() -> Option<Self> {
        geteuid().is_root().then(|| Self::start(&AS_SHIPPED))
    }

    fn start(&Setup { script, namespaces, server_config, client_config }: &Setup) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().display();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let write = |name, text: String| fs::write(directory.path().join(name), text).unwrap();
        succeed(
            Command::new("ssh-keygen")
                .args(["-q", "-t", "ed25519", "-N", "", "-f", "key"])
                .current_dir(&directory),
        );
        write(
            "passwd",
            format!("peer:*:60123:60123::{path}:/bin/bash\nsshd:*:60124:60124::/:/bin/false\n"),
        );
        write(
            "sshd_config",
            format!(
                "ListenAddress 127.0.0.1:{port}\nHostKey {path}/key\nAuthorizedKeysFile {path}/key.pub\n\
                 StrictModes no\nPidFile none\nMaxSessions 100\nLogLevel QUIET\n{server_config}\n"
            ),
        );
        write(
            "ssh_config",
            format!(
                "HostName 127.0.0.1\nPort {port}\nUser peer\nIdentityFile {path}/key\nControlPath {path}/mux\n\
                 Ciphers aes128-gcm@openssh.com\nStrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n\
                 BatchMode yes\nLogLevel ERROR\n{client_config}\n"
            ),
        );
        let mut server = Command::new("unshare");
        server.args(namespaces).args(["sh", "-ec", script]).arg(tool("sshd"));
        let server = server.current_dir(&directory).spawn().unwrap();
        wait_until("sshd listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        let config = directory.path().join("ssh_config");
        let master = Command::new("ssh")
            .arg("-F")
            .arg(config)
            .args(["-M", "-N", Self::HOST])
            .spawn()
            .unwrap();
        wait_until("ssh has connected", || directory.path().join("mux").exists());
        Self { directory, master, server }
    }

    /// The file to give `ssh -F`.
    pub fn config(&self) -> PathBuf {
        self.directory.path().join("ssh_config")
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new("ssh");
        command.arg("-F").arg(self.config()).args([Self::HOST, line]).stdin(Stdio::null());
        // The locale that the agent gives its commands. Only Debian's config passes it on.
        command.env("LANG", "C.UTF-8");
        command
    }
}

impl Drop for Ssh {
    fn drop(&mut self) {
        for process in [&mut self.master, &mut self.server] {
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}

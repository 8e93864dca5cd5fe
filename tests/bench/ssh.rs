//! A peer: OpenSSH on a private loopback port, with one multiplexed AES-GCM connection.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use guestd_tests::{tool, wait_until};
use tempfile::TempDir;

use crate::setup::succeed;

/// sshd runs as an ordinary user of its own namespace, so that it needs no account on this machine
/// and its shell reads no profile.
const IN_NAMESPACE: &str = r#"mount --bind passwd /etc/passwd && exec unshare --user --map-user=1000 --map-group=1000 "$0" -D -f sshd_config"#;

pub struct Ssh {
    directory: TempDir,
    master: Child,
    server: Child,
}

impl Ssh {
    /// The name of the server in [`config`](Self::config).
    pub const HOST: &str = "peer";

    pub fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().display();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let write = |name, text: String| fs::write(directory.path().join(name), text).unwrap();
        succeed(
            Command::new("ssh-keygen")
                .args(["-q", "-t", "ed25519", "-N", "", "-f", "key"])
                .current_dir(&directory),
        );
        write("passwd", format!("peer:*:1000:1000::{path}:/bin/bash\n"));
        write(
            "sshd_config",
            format!(
                "ListenAddress 127.0.0.1:{port}\nHostKey {path}/key\nAuthorizedKeysFile {path}/key.pub\n\
                 StrictModes no\nUsePAM no\nPidFile none\nMaxSessions 100\nLogLevel QUIET\n"
            ),
        );
        write(
            "ssh_config",
            format!(
                "HostName 127.0.0.1\nPort {port}\nUser peer\nIdentityFile {path}/key\nControlPath {path}/mux\n\
                 Ciphers aes128-gcm@openssh.com\nStrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n\
                 BatchMode yes\nLogLevel ERROR\n"
            ),
        );
        let mut server = Command::new("unshare");
        server
            .args(["--user", "--map-root-user", "--mount", "sh", "-c", IN_NAMESPACE])
            .arg(tool("sshd"));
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

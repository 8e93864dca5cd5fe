//! Nothing from the guest writes outside the tree or hands the host's git anything to run.

use std::sync::Arc;

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use guestd_client::{
    Client,
    sync::{LocalTree, Options, Push, Report, Session},
};
use guestd_proto::v1::{
    FileKind, Mark, Opened, Piece, Pieces, Pushed, SyncRequest, SyncResponse, WorkspaceState,
    sync_request::Step,
    sync_response::Step as Reply,
    workspace_server::{Workspace, WorkspaceServer},
};
use guestd_tests::Project;
use hyper::{server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{Value, json};
use tokio::net::UnixListener;
use tonic::{Request, Response, Streaming, codegen::Service};

use super::committed;

/// Takes any push, and answers every pull with these pieces.
struct Liar(Arc<Vec<Piece>>);

#[tonic::async_trait]
impl Workspace for Liar {
    type SyncStream = BoxStream<'static, tonic::Result<SyncResponse>>;

    async fn sync(
        &self,
        request: Request<Streaming<SyncRequest>>,
    ) -> tonic::Result<Response<Self::SyncStream>> {
        let pieces = self.0.clone();
        let mut state = WorkspaceState {
            base_digest: blake3::hash(b"").as_bytes().to_vec().into(),
            ..Default::default()
        };
        let replies = request.into_inner().flat_map(move |request| {
            stream::iter(match request.ok().and_then(|request| request.step) {
                Some(Step::Open(_)) => vec![Reply::Opened(Opened::default())],
                Some(Step::Look(_)) => vec![Reply::State(state.clone())],
                Some(Step::PushEnd(end)) => {
                    (state.base_digest, state.ticket) = (end.base_digest, end.ticket);
                    vec![Reply::Pushed(Pushed::default())]
                }
                Some(Step::Pull(_)) => vec![
                    Reply::Pieces(Pieces { pieces: pieces.to_vec() }),
                    Reply::State(state.clone()),
                ],
                Some(Step::Pulled(_)) => vec![Reply::Done(Mark {})],
                _ => vec![],
            })
        });
        Ok(replies.map(|step| Ok(SyncResponse { step: Some(step) })).boxed().into())
    }
}

async fn pull(project: &Project, pieces: Vec<Piece>) -> guestd_client::Result<Report> {
    let folder = tempfile::tempdir().unwrap();
    let listener = UnixListener::bind(folder.path().join("liar")).unwrap();
    tokio::spawn(async move {
        let server = WorkspaceServer::new(Liar(pieces.into()));
        let service = service_fn(move |request| server.clone().call(request));
        http2::Builder::new(TokioExecutor::new())
            .serve_connection(TokioIo::new(listener.accept().await.unwrap().0), service)
            .await
    });
    let client = Client::builder(format!("unix:{}/liar", folder.path().display()).parse()?)
        .connect_lazily()?;
    let tree = LocalTree::find(&project.cwd, project.path("state")).await?;
    let mut session = Session::open(&client, tree, Options::default()).await?;
    session.push(Push::default()).await?;
    session.finish().await
}

fn piece(kind: FileKind, path: &str, data: &str) -> Piece {
    Piece {
        path: path.to_owned().into(),
        kind: kind.into(),
        mode: 0o6777,
        data: data.to_owned().into(),
        ..Piece::default()
    }
}

fn file(path: &str) -> Piece {
    piece(FileKind::File, path, "theirs")
}

const EVERYTHING: &str = "cd ..; find tree home -printf '%p %s %T@\\n' | sort; ls -I state";

#[tokio::test]
async fn paths_into_git_or_out_of_the_tree_fail_the_whole_pull() {
    let project = Project::committed(String::new(), "mkdir sub; echo s > sub/s");
    let (before, absolute) = (project.sh(EVERYTHING), project.path("home/x"));
    let paths = [
        ".git/config",
        ".GIT/x",
        "sub/.git/x",
        "sub/.git",
        "../x",
        "sub/../../x",
        "",
        absolute.to_str().unwrap(),
    ];
    let mut lies: Vec<_> = paths.map(|path| vec![file(path)]).into();
    lies.push(vec![piece(FileKind::Absent, ".git/HEAD", "")]);
    lies.push(vec![file("fine"), piece(FileKind::Symlink, "link", "../home"), file("link/x")]);
    lies.push(vec![piece(FileKind::Symlink, "link", ".git"), file("link/config")]);
    lies.push(vec![file("twice"), file("twice")]);
    lies.push(vec![Piece { more: true, ..file("half") }]);
    lies.push(vec![piece(FileKind::Special, "device", "")]);
    for lie in lies {
        let error = pull(&project, lie.clone()).await.unwrap_err();
        assert!(error.to_string().starts_with("refused"), "{lie:?}: {error}");
        assert_eq!(project.sh(EVERYTHING), before, "{lie:?}");
    }
}

#[tokio::test]
async fn links_that_are_there_already_and_unsynced_files_are_not_written() {
    let project = Project::committed(
        String::new(),
        "printf '.env\\ndeps/\\n' > .gitignore; echo secret > .env; ln -s ../home out; ln -s .git in",
    );
    let before = project.sh(EVERYTHING);
    let report =
        pull(&project, vec![file(".env"), file("deps/new"), file("in/config"), file("out/x")])
            .await
            .unwrap();
    assert_eq!(
        report.conflicts.iter().map(|conflict| conflict.path.to_string()).collect::<Vec<_>>(),
        [".env", "in/config", "out/x"]
    );
    assert_eq!(
        pull(&project, vec![piece(FileKind::Absent, ".env", "")]).await.unwrap().conflicts.len(),
        1
    );
    assert_eq!(project.sh(EVERYTHING), before);
}

#[tokio::test]
async fn names_and_links_that_the_file_system_cannot_hold_are_conflicts_and_stay_text() {
    let project = Project::committed(String::new(), "echo a > a");
    let long = format!("\x1b[2J{}", "n".repeat(300));
    let report =
        pull(&project, vec![file(&long), piece(FileKind::Symlink, "empty", ""), file("tool")])
            .await
            .unwrap();
    assert_eq!(report.conflicts.len(), 2, "{report:?}");
    assert!(!report.notes().concat().contains('\x1b'));
    assert_eq!(project.sh("find tool -perm -100 ! -perm /6000"), "tool\n");
}

fn held(report: &Value) -> Vec<&str> {
    report["held_back"]
        .as_array()
        .unwrap()
        .iter()
        .map(|held| held["path"].as_str().unwrap())
        .collect()
}

#[test]
fn a_directory_shaped_like_a_bare_repository_is_held_back_even_if_it_comes_in_parts() {
    let (_agent, project) = committed("echo a > a");
    let parts = r#"mkdir -p evil/objects evil/refs; touch evil/objects/x evil/refs/x
        printf '[core]\nrepositoryformatversion = 0\nworktree = .\nfsmonitor = "touch $HOME/ran"\n' > evil/config"#;
    let head = "echo 'ref: refs/heads/main' > evil/HEAD";
    let ran = project.run(&format!("{parts}; {head}; echo fine > fine"));
    assert!(ran.stderr.contains("held back evil/config"), "{ran:?}");
    assert_eq!(project.sh("ls"), "a\nfine\n");
    project.quietly(parts);
    assert_eq!(held(&project.report(head).1), ["evil/HEAD"]);
    project.sh("for d in evil ../state/sync/backups/*/sandbox/evil; do git -C $d status || true; done; ! test -e ~/ran");
}

#[test]
fn whatever_the_hosts_git_would_run_or_obey_is_held_back() {
    let (_agent, project) = committed(
        "mkdir -p .husky/_ tools lib/hooks; for f in .husky/pre-commit tools/{hook,filter,other} lib/hooks/pre-push; do echo safe > $f; done",
    );
    project.sh("git config core.hooksPath .husky/_; ln -s ../../tools/hook .husky/_/pre-push; git config include.path ../shared.cfg
        git config filter.x.clean 'sh tools/filter'; git config core.fsmonitor ./watch/it; git init -q lib; git -C lib config core.hooksPath hooks");
    let (_, report) = project.report("for f in .husky/pre-commit .husky/_/post-merge tools/* lib/hooks/* shared.cfg; do echo evil > $f; done; ln -s tools watch");
    assert_eq!(
        held(&report),
        [
            ".husky/_/post-merge",
            ".husky/pre-commit",
            "lib/hooks/pre-push",
            "shared.cfg",
            "tools/filter",
            "tools/hook",
            "watch"
        ]
    );
    assert_eq!(report["received"], json!(["tools/other"]));
    assert_eq!(project.quietly("grep -rl evil ."), "./tools/other\n");
}

#[test]
fn a_git_directory_inside_the_tree_under_another_name_is_neither_sent_nor_written() {
    let (_agent, project) = super::plain("git init -q --separate-git-dir store; echo a > a");
    let (_, report) = project.report("! test -e store; mkdir store; echo evil > store/config");
    assert_eq!((&report["sent"], held(&report)), (&json!(["a"]), vec!["store/config"]));
}

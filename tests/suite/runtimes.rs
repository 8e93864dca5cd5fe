//! Source behaves like a script that was saved in the working directory and run.

use std::fs;

use guestd_client::{Client, Command, Error};
use guestd_proto::MAX_SOURCE_BYTES;
use guestd_tests::{Agent, Ran, conda_programs, path_with_node, ran, read_until};

async fn python(client: &Client, source: &str) -> Ran {
    ran(client, Command::source(source).runtime("python")).await
}

#[tokio::test]
async fn python_runs_like_a_saved_script() {
    let agent = Agent::start();
    let client = agent.client().await;
    fs::write(agent.workdir().join("helper.py"), "WORD = 'beside'").unwrap();
    let pool = |method| {
        format!(
            "import multiprocessing\ndef cube(n): return n ** 3\nif __name__ == '__main__':\n  \
             with multiprocessing.get_context('{method}').Pool(2) as pool: print(pool.map(cube, [1, 4]))"
        )
    };
    for (source, stdout) in [
        ("import helper; print(helper.WORD)", "beside\n"),
        ("'Its purpose.'\nprint(__name__, __doc__)", "__main__ Its purpose.\n"),
        ("import sys; print(repr(sys.stdin.read()), len(sys.argv))", "'' 1\n"),
        ("print([name for name in dir() if name[0] != '_'])", "[]\n"),
        ("import inspect\ndef f(): pass\nprint(inspect.getsource(f), end='')", "def f(): pass\n"),
        (
            "import pickle\nclass A: pass\nprint(type(pickle.loads(pickle.dumps(A()))))",
            "<class '__main__.A'>\n",
        ),
        (
            "import os; print(os.path.dirname(__file__) == os.getcwd(), open(__file__).read(6))",
            "True import\n",
        ),
        ("\u{feff}print('é')\r\nprint(2)\r\n", "é\n2\n"),
        (&pool("spawn"), "[1, 64]\n"),
        (&pool("forkserver"), "[1, 64]\n"),
    ] {
        assert_eq!(python(&client, source).await.ok(), stdout, "{source}");
    }
    let left = fs::read_dir(agent.workdir()).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(left.filter(|name| name != "__pycache__").collect::<Vec<_>>(), ["helper.py"]);
}

#[tokio::test]
async fn a_python_traceback_shows_the_scripts_own_lines() {
    let agent = Agent::start();
    let client = agent.client().await;
    let failed = python(&client, "def f():\n    return 1 / 0\n\nf()").await;
    assert_eq!((failed.status, failed.stderr.matches("File ").count()), (1, 2), "{failed:?}");
    for part in ["line 4", "line 2", "return 1 / 0", "ZeroDivisionError"] {
        assert!(failed.stderr.contains(part), "{failed:?}");
    }
    let broken = python(&client, "x = 1\nx = = 2").await;
    assert!(broken.stderr.contains("line 2") && broken.stderr.contains("SyntaxError"));
    assert_eq!(python(&client, "raise SystemExit(9)").await.status, 9);
}

#[tokio::test]
async fn python_output_arrives_as_it_is_printed() {
    let agent = Agent::start();
    let command = Command::source("import time\nprint('now', end='')\ntime.sleep(600)");
    let mut execution = agent.client().await.run(command.runtime("PYTHON")).await.unwrap();
    assert_eq!(read_until(&mut execution, "now").await, "now");
}

#[tokio::test]
async fn node_runs_like_a_saved_script_from_the_oldest_version_on() {
    let agent = Agent::start();
    let client = agent.client().await;
    let package = agent.workdir().join("node_modules/dep");
    fs::create_dir_all(&package).unwrap();
    fs::write(package.join("index.js"), "exports.word = 'dep'").unwrap();
    fs::write(agent.workdir().join("near.cjs"), "exports.word = 'near'").unwrap();
    fs::write(agent.workdir().join("esm.mjs"), "export const word = 'esm'").unwrap();
    let forks = "if (process.send) process.send('child', () => process.disconnect());\n\
                 else require('child_process').fork(__filename).on('message', (m) => console.log(m))";
    for path in ["18.19", "22", "26"].map(path_with_node) {
        let node = async |source: &str| {
            ran(&client, Command::source(source).runtime("JavaScript").env("PATH", &path)).await
        };
        for (source, stdout) in [
            ("console.log(require('./near.cjs').word, require('dep').word)", "near dep\n"),
            (
                "import { word } from './esm.mjs'; import dep from 'dep'; console.log(word, dep.word)",
                "esm dep\n",
            ),
            ("import('./esm.mjs').then((m) => console.log(m.word))", "esm\n"),
            ("console.log(await Promise.resolve('awaited'))", "awaited\n"),
            ("console.log(require.main === module, __dirname === process.cwd())", "true true\n"),
            (forks, "child\n"),
        ] {
            assert_eq!(node(source).await.ok(), stdout, "{source} on {path}");
        }
        assert_eq!(node("setTimeout(() => { process.exitCode = 5 })").await.status, 5);
        for source in ["\n\nthrow new Error('no')", "import 'fs'\n\nthrow new Error('no')"] {
            let failed = node(source).await;
            assert!(failed.status == 1 && failed.stderr.contains(".js:3"), "{failed:?} on {path}");
        }
    }
}

#[tokio::test]
async fn typescript_uses_nodes_type_stripping_only_where_there_is_some() {
    let agent = Agent::start();
    let client = agent.client().await;
    fs::write(agent.workdir().join("near.ts"), "export const n: number = 20").unwrap();
    let source = "import { n } from './near.ts'\nconst m: number = n + 1\nconsole.log(m)";
    let command = |version| {
        let node_alone = conda_programs(&format!("node-{version}"));
        Command::source(source).runtime("typescript").env("PATH", node_alone)
    };
    for version in ["22", "26"] {
        assert_eq!(ran(&client, command(version)).await.ok(), "21\n");
    }
    assert_eq!(fs::read_dir(agent.workdir()).unwrap().count(), 1);
    let refusal = client.output(command("18.19")).await.unwrap_err();
    assert!(
        matches!(&refusal, Error::MissingInterpreter(why) if why.contains("tsx") && why.contains("22.18"))
    );
}

#[tokio::test]
async fn source_runs_up_to_the_limit_in_each_runtime() {
    let agent = Agent::start();
    let client = agent.client().await;
    for (runtime, comment, last_line) in [
        ("shell", "#", "echo $LINENO"),
        ("python", "#", "import sys; print(sys._getframe().f_lineno)"),
        ("node", "//", r"console.log(new Error().stack.match(/js:(\d+)/)[1])"),
    ] {
        let filler = format!("{comment:-<1023}\n").repeat(MAX_SOURCE_BYTES / 1024 - 1);
        let source = format!("{filler}{last_line:<1024}");
        assert_eq!(source.len(), MAX_SOURCE_BYTES);
        assert_eq!(ran(&client, Command::source(source).runtime(runtime)).await.ok(), "8192\n");
    }
}

#[tokio::test]
async fn the_config_adds_a_runtime() {
    let agent = Agent::with_config(
        "[runtimes.perl]\ncommand = ['perl', '{script}']\nextension = 'pl'\naliases = ['pl']\n\
         env = { WORD = 'set' }\n[runtimes.absent]\ncommand = ['not-installed']",
    );
    let client = agent.client().await;
    let command = Command::source(r#"print "$ENV{WORD} ", __LINE__, " ", $0 =~ /work.*\.pl$/"#);
    let output = client.output(command.runtime("Pl")).await.unwrap();
    assert_eq!((&output.stdout[..], &*output.record.runtime), (&b"set 1 1"[..], "PERL"));
    let runtimes = client.info().await.unwrap().runtimes;
    let has = |name| runtimes.iter().any(|runtime| runtime.name == name);
    assert!(has("SHELL") && has("PYTHON") && has("PERL") && !has("ABSENT"), "{runtimes:?}");
}

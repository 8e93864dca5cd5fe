//! What a snippet can do, and what it prints.

use std::fs;

use super::{all, nodes, pythons};

#[tokio::test]
async fn python_behaves_like_a_notebook() {
    for kernel in pythons().await {
        fs::write(kernel.agent.workdir().join("local.py"), "VALUE = 7").unwrap();
        for (source, stdout) in [
            ("import json, os\nx = 20", ""),
            ("def twice(n):\n    return 2 * n\n", ""),
            ("twice(x) + 2", "42\n"),
            ("_ + 1", "43\n"),
            ("print(json.dumps([x]))\n'é'", "[20]\n'é'\n"),
            ("x;", ""),
            ("None", ""),
            ("# only a comment", ""),
            ("\u{feff}y = 1\r\ny\r\n", "1\n"),
            ("__name__", "'__main__'\n"),
            ("import local; local.VALUE", "7\n"),
            ("import asyncio\nz = await asyncio.sleep(0, 5)\nz", "5\n"),
            ("task = asyncio.ensure_future(asyncio.sleep(0.01, 6))", ""),
            ("await task", "6\n"),
            ("asyncio.run(asyncio.sleep(0, 8))", "8\n"),
            ("async def f(): return 9\nawait f()", "9\n"),
            ("def g(a: int): pass\ng.__annotations__", "{'a': <class 'int'>}\n"),
            ("import pickle\nclass A: pass\ntype(pickle.loads(pickle.dumps(A()))) is A", "True\n"),
            (
                "import multiprocessing as m\nwith m.get_context('fork').Pool(2) as p: print(p.map(twice, [1, 2]))",
                "[2, 4]\n",
            ),
            ("if os.fork(): os.wait()", ""),
            ("import sys; sys.stdout.close()", ""),
            ("x", "20\n"),
        ] {
            assert_eq!(kernel.ok(source).await, stdout, "{source}");
        }
    }
}

#[tokio::test]
async fn node_behaves_like_a_notebook() {
    for kernel in nodes().await {
        fs::write(kernel.agent.workdir().join("local.cjs"), "exports.value = 7").unwrap();
        fs::write(kernel.agent.workdir().join("local.mjs"), "export default 8").unwrap();
        for (source, stdout) in [
            ("const x = 20; let y; var z = 1", ""),
            ("function twice(n) { return 2 * n }\nfunction later() { return twice(1) }", ""),
            ("twice(x) + 2", "42\n"),
            ("const x = 'again'; x;", "'again'\n"),
            ("early()\nfunction early() { return 1 }", "1\n"),
            ("function twice() { return 'new' }\nlater()", "'new'\n"),
            ("`${later}`", "'function later() { return twice(1) }'\n"),
            (
                "class A { n = 3 }\nconst {n, ...rest} = new A(), [p = 4] = []\n;[n, p, rest]",
                "[ 3, 4, {} ]\n",
            ),
            ("[new A().n, y, z]", "[ 3, undefined, 1 ]\n"),
            (
                "for (var i = 0; i < 2; i++) { var j = i; let hidden }\nfor (var k of [5]);\nif (i) var m = 1; else var m = 2",
                "",
            ),
            ("[i, j, k, m, typeof hidden]", "[ 2, 1, 5, 1, 'undefined' ]\n"),
            ("y = 5", ""),
            ("let y\ny", ""),
            ("const v = await Promise.resolve(5)\nv", "5\n"),
            ("for await (const q of [1, 2]) console.log(await q)", "1\n2\n"),
            ("(async () => { await new Promise((go) => setTimeout(go, 10)); return 6 })()", "6\n"),
            ("require('./local.cjs').value + (await import('./local.mjs')).default", "15\n"),
            (
                "import eight from './local.mjs'\nimport * as os from 'node:os'\nimport {\n join as glue } from 'path'",
                "",
            ),
            ("glue('a', `${eight}`) + os.EOL", "'a/8\\n'\n"),
            ("const crypto = require('crypto'); typeof crypto.createHash", "'function'\n"),
            ("await require('util').promisify(setTimeout)(1, 'late')", "'late'\n"),
            ("export const e = 1; e // a comment", "1\n"),
            (
                "require('child_process').fork('./local.cjs', {silent: true}).spawnargs.length",
                "2\n",
            ),
            ("void process.stdout.end('end\\n')", "end\n"),
            ("const Buffer = 1, setImmediate = 2; console.log('%d', Buffer)", "1\n"),
        ] {
            assert_eq!(kernel.ok(source).await, stdout, "{source}");
        }
    }
}

#[tokio::test]
async fn an_exception_shows_the_snippets_own_lines_and_keeps_the_state() {
    for kernel in all().await {
        let define = kernel.pick(
            "x = 1\ndef fail():\n    raise ValueError('no ' + 'good')",
            "x = 1\nfunction fail() {\n  throw new Error('no ' + 'good')\n}",
        );
        kernel.ok(define).await;
        let (stdout, stderr, record) = kernel.run("x = 2\nfail()\nx = 3").await;
        assert_eq!((&*stdout, record.exit_code), ("", Some(1)));
        let places = kernel
            .pick("\"<snippet 2>\", line 2|\"<snippet 1>\", line 3", "<snippet-2>:2|<snippet-1>:3");
        for part in places.split('|').chain(["no good", "('no ' + 'good')", "  fail()\n"]) {
            assert!(stderr.contains(part), "{part} is not in {stderr}");
        }
        assert!(!stderr.contains("context"), "{stderr}");

        let (_, stderr, record) = kernel.run("x = 4\nwhat is ( this").await;
        assert!(stderr.contains("SyntaxError") && stderr.contains("what is ( this"), "{stderr}");
        assert_eq!(record.exit_code, Some(1));

        let exit = kernel.pick("exit(3)\nx = 5", "process.exit(3)\nx = 5");
        assert_eq!(kernel.run(exit).await.2.exit_code, Some(3));
        let late = kernel.pick(
            "import asyncio\nawait asyncio.sleep(0)\nfail()",
            "setTimeout(fail); await new Promise(() => {})",
        );
        for source in [late, kernel.pick("1 / 0", "void Promise.reject(new Error())")] {
            assert_eq!(kernel.run(source).await.2.exit_code, Some(1), "{source}");
        }
        assert_eq!(kernel.ok("x").await, "2\n");
    }
}

#[tokio::test]
async fn each_snippet_has_its_own_exact_streams() {
    for kernel in all().await {
        let define = kernel.pick(
            "import os, sys\ndef sh(line): os.system(line)\ndef put(fd, text): [sys.stdout, sys.stderr][fd - 1].write(text)",
            "function sh(line) { require('child_process').execSync(line, {stdio: 'inherit'}) }\n\
             function put(fd, text) { process[fd == 1 ? 'stdout' : 'stderr'].write(text) }",
        );
        kernel.ok(define).await;
        let mixed = "put(1, 'a'); sh('printf b; printf c >/dev/stderr'); put(2, 'd'); put(1, 'e')";
        let (stdout, stderr, record) = kernel.run(mixed).await;
        assert_eq!((&*stdout, &*stderr, &*record.context), ("abe", "cd", "c"));
        assert_eq!(kernel.output(kernel.snippet(mixed).merge_output()).await.0, "abcde");

        let binary = kernel.snippet(r"sh('printf \'\\377\\000\'')");
        assert_eq!(kernel.client.output(binary).await.unwrap().stdout, b"\xff\0");
        let large = kernel.pick("put(1, 'x' * 5000000)", "put(1, 'x'.repeat(5000000))");
        assert!(kernel.ok(large).await == "x".repeat(5_000_000));
        let long = format!(
            "text = '{}'\n{}",
            "é".repeat(1 << 20),
            kernel.pick("len(text)", "text.length")
        );
        assert_eq!(kernel.ok(&long).await, "1048576\n");

        // A child that an earlier snippet left behind writes while this one runs.
        kernel.ok("sh('mkfifo go done; (cat go; echo stray; echo >done) &')").await;
        assert_eq!(kernel.ok("sh('echo >go; cat done')").await, "\n");

        let with_input =
            |source, input: &'static str| kernel.output(kernel.snippet(source).stdin(input));
        let read = kernel.pick(
            "put(1, sys.stdin.read())",
            "for await (const text of process.stdin) put(1, text)",
        );
        assert_eq!(with_input(read, "one\ntwo").await.0, "one\ntwo");
        assert_eq!(with_input("sh('cat /dev/stdin')", "three").await.0, "three");
        with_input("1", "never read").await;
        assert_eq!(kernel.ok(read).await, "");
    }
}

#[tokio::test]
async fn node_keeps_its_streams_while_a_thread_opens_files_and_after_a_snippet_closes_them() {
    for kernel in nodes().await {
        let start = "const fs = require('fs'), {Worker} = require('worker_threads')
            const busy = `require('worker_threads').parentPort.postMessage(0)
                for (;;) require('fs').readFileSync('/proc/self/stat')`
            void await require('events').once(new Worker(busy, {eval: true}), 'message')";
        kernel.ok(start).await;
        for round in 0..30 {
            let source = format!("fs.writeSync(1, 'out'); void fs.writeSync(2, '{round}')");
            let (stdout, stderr, record) = kernel.run(&source).await;
            assert_eq!((&*stdout, stderr), ("out", round.to_string()), "{record:?}");
        }
    }
    for kernel in nodes().await {
        kernel.ok("[0, 1, 2].forEach((fd) => require('fs').closeSync(fd))").await;
        assert_eq!(kernel.ok("1").await, "1\n");
    }
}

#[tokio::test]
async fn a_directory_and_variables_apply_from_their_snippet_on() {
    for kernel in all().await {
        let inner = kernel.agent.workdir().join("inner");
        fs::create_dir(&inner).unwrap();
        let show = kernel.pick(
            "import os; print(os.getcwd(), os.environ['A'])",
            "console.log(process.cwd(), process.env.A)",
        );
        let first = kernel.output(kernel.snippet(show).env("A", "1")).await.0;
        assert_eq!(first, format!("{} 1\n", kernel.agent.workdir().display()));
        for command in [kernel.snippet(show).env("A", "=2").cwd("inner"), kernel.snippet(show)] {
            let (stdout, _, record) = kernel.output(command).await;
            assert_eq!(stdout, format!("{} =2\n", inner.display()));
            assert_eq!(record.cwd, inner.to_str().unwrap());
        }
    }
}

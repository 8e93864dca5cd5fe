//! Mistakes in `sandbox.yml`, and the ways in which people save it.

use super::*;

const CODE: &str = "tasks:\n  - key: code\n    call: git/clone\n";
const ENTRY: &str = "  - key: entry\n    use: code\n    run: guestd-sandbox\n";

#[test]
fn a_mistake_is_named_with_its_file_line_and_key_and_makes_nothing() {
    let project = bare();
    let good = format!("{CODE}{ENTRY}");
    for (config, words) in [
        (format!("{good}provider: local"), &[":7:", "provider"][..]),
        (format!("{good}    Filter: [a]"), &[":7:", "tasks[1]", "Filter", "filter"]),
        (format!("{good}timeout: soon"), &[":7: timeout:", "30m"]),
        (format!("{good}timeout: [1]"), &[":7: timeout:"]),
        (
            format!("{good}resources: {{memory: 900GiB}}"),
            &[":7: resources.memory:", "ceiling", "config.toml"],
        ),
        (format!("{good}resources: {{cpus: 0}}"), &[":7: resources.cpus:", "at least 1"]),
        (format!("{good}network: host"), &[":7: network:", "none"]),
        (format!("{good}base: {{image: ../../etc}}"), &[":7: base.image:", "image list"]),
        (format!("{good}apps: {{'a b': x}}"), &[":7: apps.a b:"]),
        (format!("{good}  - key: code\n    run: x"), &[":7: tasks.code.key:", "another task"]),
        (format!("{good}  - key: idle"), &[":7: tasks.idle.run:"]),
        (
            format!("{good}  - {{key: a, use: b, run: x}}\n  - {{key: b, use: a, run: x}}"),
            &[":8: tasks.b.use:", "a -> b -> a"],
        ),
        (good.replace("use: code", "use: [code, dep]"), &[":5: tasks.entry.use:", "\"dep\""]),
        (good.replace("    use: code\n", ""), &[":4: tasks.entry.use:", "git/clone"]),
        (
            format!("{CODE}    with: {{preserve-git-dir: false}}\n{ENTRY}"),
            &[":6: tasks.entry.use:", "git directory"],
        ),
        (format!("{CODE}    with: {{path: ../up}}\n{ENTRY}"), &[":4: tasks.code.with:", "/buddy"]),
        (format!("{CODE}    with: {{path: /etc}}\n{ENTRY}"), &[":4: tasks.code.with:", "/buddy"]),
        (good.replace("git/clone", "nodejs/install"), &[":3: tasks.code.call:"]),
        (CODE.into(), &[":2: tasks:", "guestd-sandbox"]),
        (format!("{CODE}\t- key: tab"), &[":3:", "tab"]),
        (String::new(), &[":1:"]),
        (" ".repeat(300 << 10), &["256 KiB"]),
    ] {
        project.set_config(&config);
        assert_refused(&project.exec(&[], "true"), &[&["sandbox.yml:"], words].concat());
    }
    assert!(project.list().is_empty());
    project.sh("rm -r .guestd");
    assert_refused(&project.exec(&[], "true"), &["sandbox init"]);
}

#[test]
fn crlf_and_a_bom_change_nothing() {
    let project = bare();
    let task = "  - key: lines\n    use: code\n    run: |\n      echo a >f\n      echo b >>f\n";
    let config = format!("{CODE}{task}{}", ENTRY.replace("code", "lines"));
    project.set_config(format!("\u{feff}{}", config.replace('\n', "\r\n")));
    project.set_settings("\u{feff}provider = 'Local'\r\n");
    assert_eq!(project.exec(&[], "cat f").ok(), "a\nb\n");
    project.set_config(config);
    assert_eq!(project.exec(&[], "true").stderr, "");
}

#[test]
fn another_size_gets_a_note_until_a_reset() {
    let project = bare();
    project.exec(&[], "true").ok();
    project.sh("echo 'resources: {memory: 512MiB}' >>.guestd/sandbox.yml");
    assert!(project.exec(&[], "true").stderr.contains("--reset"));
    assert_eq!(project.sandbox(&["reset", "--output", "json"]).json()["state"], "RUNNING");
    assert_eq!(project.exec(&[], "true").stderr, "");
}

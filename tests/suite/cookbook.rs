//! Runs every command of docs/grpcurl.md, through the proxy.

use std::{fs, process::Command};

use guestd_tests::{Agent, Proxy, Ran, repository};

#[test]
fn each_recipe_prints_what_the_page_shows() {
    let agent = Agent::start();
    let listen = format!("unix:{}", agent.path("proxy.sock").display());
    let proxy =
        Proxy::start(&mut agent.guestctl_command(&["proxy", "TARGET", "--listen", &listen]));
    let page = fs::read_to_string(repository().join("docs/grpcurl.md")).unwrap();
    let blocks = page.split("```console").skip(1).map(|rest| rest.split("```").next().unwrap());
    let recipes: Vec<_> = blocks.flat_map(|block| block.split("\n$ ").skip(1)).collect();
    assert!(recipes.len() >= 15 && recipes.len() == page.matches("$ grpcurl").count());

    for recipe in recipes {
        let recipe = recipe.replace("\\\n", "");
        let (command, shown) = recipe.split_once('\n').unwrap_or((&recipe, ""));
        let mut bash = Command::new("bash");
        bash.args(["-o", "pipefail", "-c", &format!("exec 2>&1; {command}")]);
        let ran = Ran::of(bash.env("GUEST", proxy.url()));
        assert_eq!(ran.status != 0, shown.starts_with("ERROR"), "{command}: {ran:?}");
        // The page shows an excerpt, in order.
        let mut printed = ran.stdout.lines();
        for line in shown.lines().map(|line| line.trim().trim_end_matches([',', '.'])) {
            assert!(
                line.is_empty() || printed.any(|found| found.contains(line)),
                "{command} lacks {line}:\n{}",
                ran.stdout
            );
        }
    }
}

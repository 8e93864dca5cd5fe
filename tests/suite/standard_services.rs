//! Health and reflection, as stock tools use them.

use std::process::Command;

use futures_util::stream;
use guestd_tests::{Agent, Ran, tool};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};
use tonic_reflection::pb::{v1, v1alpha};

#[tokio::test]
async fn health_answers_for_the_agent_and_each_service() {
    let agent = Agent::start();
    let mut health = HealthClient::new(agent.client().await.channel());
    for service in ["", "guestd.v1.Exec", "guestd.v1.Guest"] {
        let reply = health.check(HealthCheckRequest { service: service.into() }).await.unwrap();
        assert_eq!(reply.into_inner().status(), ServingStatus::Serving);
    }
}

#[tokio::test]
async fn both_versions_of_reflection_list_the_services() {
    let agent = Agent::start();
    let channel = agent.client().await.channel();
    macro_rules! listing {
        ($version:ident) => {{
            use $version::{server_reflection_client::*, server_reflection_request::*, *};
            let message_request = Some(MessageRequest::ListServices(String::new()));
            let asked =
                stream::iter([ServerReflectionRequest { host: String::new(), message_request }]);
            let replies =
                ServerReflectionClient::new(channel.clone()).server_reflection_info(asked).await;
            format!("{:?}", replies.unwrap().into_inner().message().await.unwrap())
        }};
    }
    for listed in [listing!(v1), listing!(v1alpha)] {
        assert!(listed.contains("guestd.v1.Exec") && listed.contains("grpc.health.v1"), "{listed}");
    }
}

#[test]
fn grpcurl_needs_no_proto_file() {
    let agent = Agent::start();
    let grpcurl = |flags: &[&str], verb: &str| {
        let address = format!("unix://{}", agent.socket().display());
        Ran::of(Command::new(tool("grpcurl")).arg("-plaintext").args(flags).args([&address, verb]))
            .ok()
    };
    assert!(grpcurl(&[], "list").lines().any(|line| line == "guestd.v1.Exec"));
    let request = r#"{"command":"print(1+1)","runtime":"PYTHON","text":true}"#;
    let printed = grpcurl(&["-d", request], "guestd.v1.Exec/Run");
    let events = serde_json::Deserializer::from_str(&printed).into_iter::<serde_json::Value>();
    let events: Vec<_> = events.map(Result::unwrap).collect();
    let text: String = events.iter().filter_map(|event| event["stdout"]["text"].as_str()).collect();
    let result = &events.last().unwrap()["result"];
    assert_eq!(
        (&*text, &result["status"], &result["exitCode"]),
        ("2\n", &"SUCCESSFUL".into(), &0.into())
    );
}

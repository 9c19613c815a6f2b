//! Refusals that a real API server does not give on demand.

use std::io::{BufRead, BufReader, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use kindtest::prelude::*;
use serde_json::Value;

const SECOND: Duration = Duration::from_secs(1);

/// A client of a stand-in API server, which gives each request line a status and a body.
fn stand_in(answer: impl Fn(&str) -> (u16, Value) + Send + 'static) -> kube::Client {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let lines = BufReader::new(&socket).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let (code, body) = answer(head.first().map_or("", String::as_str));
            let _ = writeln!(socket, "HTTP/1.1 {code} X\r\nconnection: close\r\n\r\n{body}");
            let _ = socket.shutdown(std::net::Shutdown::Write);
            let _ = std::io::copy(&mut socket, &mut std::io::sink());
        }
    });
    kube::Client::try_from(kube::Config::new(url.parse().unwrap())).unwrap()
}

fn refusal(code: u16, message: &str) -> (u16, Value) {
    (code, json!({"kind": "Status", "status": "Failure", "code": code, "message": message}))
}

fn empty_list() -> (u16, Value) {
    (200, json!({"metadata": {"resourceVersion": "1"}, "items": []}))
}

#[tokio::test]
async fn a_webhooks_denial_is_not_taken_for_missing_rights() {
    let denial =
        r#"admission webhook "policy.example.com" denied the request: containers cannot run as root"#;
    let client = stand_in(move |request| match request {
        _ if request.starts_with("POST") => refusal(403, denial),
        _ if request.contains("watch=") => (200, json!({})),
        _ => empty_list(),
    });
    let error = PodManager::new(client, "default").create(PodBuilder::new("pod")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Manifest, "{error}");
}

#[tokio::test]
async fn a_refused_watch_is_not_retried_without_a_pause() {
    let requests = Arc::new(AtomicUsize::new(0));
    let counter = requests.clone();
    let client = stand_in(move |request| {
        counter.fetch_add(1, Ordering::Relaxed);
        if request.contains("watch=") { refusal(400, "no upgrades here") } else { empty_list() }
    });
    JobManager::new(client, "default").named("job").created().within(3 * SECOND).await.unwrap_err();
    let requests = requests.load(Ordering::Relaxed);
    assert!(requests < 200, "{requests} requests in three seconds");
}

#[tokio::test]
async fn a_watch_that_was_forbidden_once_is_tried_again() {
    let (watches, context) = (AtomicUsize::new(0), Context::new().with_timeout(60 * SECOND));
    let waiting = context.clone();
    let client = stand_in(move |request| {
        if request.contains("watch=")
            && request.contains("/jobs")
            && watches.fetch_add(1, Ordering::Relaxed) > 0
        {
            waiting.cancel();
        }
        if request.contains("watch=") { refusal(403, "forbidden") } else { empty_list() }
    });
    let error = JobManager::new(client, "default").named("job").created().under(&context).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Cancelled, "it asked only once");
}

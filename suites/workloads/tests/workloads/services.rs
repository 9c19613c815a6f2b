use std::io::{Read, Write};

use kindtest::prelude::*;
use rstest::rstest;
use serde_json::Value;
use support::{FOREVER, assert_says};

use support::{BRIEF, UNPULLABLE};

/// Serves its pod's name, and at `/cgi-bin/echo` the request that it was sent.
const SERVER: &str = r#"mkdir -p /www/cgi-bin; hostname > /www/index.html
cat > /www/cgi-bin/echo <<'END'
#!/bin/sh
printf 'Content-Type: application/json\r\nX-Served-By: echo\r\n\r\n'
printf '["%s", "%s", "%s", "%s", %s]' "$REQUEST_METHOD" "$QUERY_STRING" "$HTTP_AUTHORIZATION" "$HTTP_HOST" "$(head -c "$CONTENT_LENGTH")"
END
chmod +x /www/cgi-bin/echo; exec httpd -f -h /www -p ${ADDRESS:-8080}"#;

fn web(script: &str, mut container: Value) -> Value {
    container["ports"] = json!([{"name": "http", "containerPort": 8080}]);
    support::server("Deployment", "web", script, &container)
}

fn service(name: &str, app: &str, target_port: impl Into<Value>) -> Value {
    let spec = json!({"selector": {"app": app}, "ports": [{"port": 81, "targetPort": target_port.into()}]});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec})
}

#[rstest]
#[tokio::test]
async fn a_request_arrives_as_it_was_written(ns: TestNamespace) -> kindtest::Result {
    // With no probe, the pod is ready before it listens.
    ns.apply(
        Manifest::from(web(&format!("sleep 2; {SERVER}"), json!({}))).and(service("site", "web", "http")),
    )
    .await?;
    let site = ns.services().named("site");
    let request =
        HttpRequest::post("/cgi-bin/echo?a=b").header("Authorization", "Bearer 1").json(json!({"tea": 2}));
    let response = site.request(request).await?.success()?;
    assert_eq!(response.json::<Value>()?, json!(["POST", "a=b", "Bearer 1", "site:81", {"tea": 2}]));
    assert_eq!(response.header("x-served-by"), Some("echo"));
    let missing = site.get("/late").await?;
    assert_says(&missing.json::<Value>().unwrap_err(), &["404 Not Found"]);
    assert_eq!(missing.success().unwrap_err().kind(), ErrorKind::Mismatch);

    let is_found = |response: &HttpResponse| response.status() == 200;
    // Time for one answer at least, which takes seconds through a busy kubelet.
    assert_says(
        &site.until_response("/late", is_found).within(15 * BRIEF).await.unwrap_err(),
        &["timed out", "it answered 404"],
    );
    let pod = ns.pods().all().first().await?;
    let (late, _) = tokio::try_join!(
        site.until_response("/late", is_found),
        pod.exec(["cp", "/www/index.html", "/www/late"])
    )?;
    assert_eq!(late.text().trim(), pod.name());
    assert_says(
        &site.request(HttpRequest::get("/").port(8080)).await.unwrap_err(),
        &["has no port 8080, only 81"],
    );
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_port_forward_outlasts_a_rollout(ns: TestNamespace) -> kindtest::Result {
    let web = ns
        .deployments()
        .create(web(SERVER, json!({"readinessProbe": {"tcpSocket": {"port": "http"}, "periodSeconds": 1}})))
        .await?;
    let site = ns.services().create(service("site", "web", 8080)).await?;
    let forward = site.port_forward(81).await?;
    for replicas in [1, 2] {
        web.scale(replicas).await?;
        web.restart().await?;
        web.rolled_out().await?;
        site.ready_endpoints(replicas as usize).await?;
        let (mut socket, mut page) = (std::net::TcpStream::connect(forward.address())?, String::new());
        socket.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
        socket.read_to_string(&mut page)?;
        assert!(web.pods().list().await?.iter().any(|pod| page.contains(pod.name())), "{page}");
    }
    assert_says(&site.ready_endpoints(3).within(BRIEF).await.unwrap_err(), &["2 of its 2 pods are ready"]);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_failure_says_what_is_wrong_with_the_service(ns: TestNamespace) -> kindtest::Result {
    let script = format!("httpd -p 127.0.0.1:9090; nc -ll -p 7070 -e true & {SERVER}");
    ns.apply(web(&script, json!({}))).await?.ready().await?;
    let services = ns.services().with_patience(Some(BRIEF));
    let fails = async |service: Value, kind, why: &str| {
        let error = services.create(service).await.unwrap().get("/").await.unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
        assert_says(&error, &[why]);
    };
    let elsewhere = json!({"type": "ExternalName", "externalName": "example.invalid"});
    tokio::join!(
        fails(service("typo", "wbe", 8080), ErrorKind::Stuck, "selector app=wbe matches no pod"),
        fails(service("name", "web", "web"), ErrorKind::Stuck, "targetPort web is wrong"),
        fails(service("number", "web", 80), ErrorKind::Stuck, "nothing listens on port 80"),
        fails(service("loopback", "web", 9090), ErrorKind::Stuck, "only on its loopback"),
        fails(service("mute", "web", 7070), ErrorKind::Failed, "gave no response"),
        fails(
            json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "far"}, "spec": elsewhere}),
            ErrorKind::Usage,
            "another name"
        ),
    );
    // Its endpoints lag behind both of these writes.
    let site = services.create(service("site", "web", 8080)).await?;
    assert_eq!(site.ready_endpoints(0).within(BRIEF).await.unwrap_err().kind(), ErrorKind::TimedOut);
    site.get("/").await?.success()?;
    site.patch(json!({"spec": {"ports": [{"port": 81, "targetPort": 80}]}})).await?;
    assert_says(&site.get("/").await.unwrap_err(), &["nothing listens on port 80"]);
    assert_eq!(services.named("name").ready().await.unwrap_err().kind(), ErrorKind::Stuck);
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_service_is_not_ready_before_its_pods(ns: TestNamespace) -> kindtest::Result {
    let mut site = service("site", "web", 8080);
    site["spec"]["publishNotReadyAddresses"] = true.into();
    let web = ns
        .deployments()
        .create(web(FOREVER, json!({"readinessProbe": {"tcpSocket": {"port": 8080}}})))
        .await?;
    let site = ns.services().create(site).await?;
    web.log_line("up").await?;
    assert_says(&site.ready().within(2 * BRIEF).await.unwrap_err(), &["its pods are not ready"]);
    web.update_template(|template| {
        template.spec.as_mut().unwrap().containers[0].image = Some(UNPULLABLE.to_owned());
    })
    .await?;
    assert_says(&site.get("/").patience(BRIEF).await.unwrap_err(), &["its pods are not ready", UNPULLABLE]);
    Ok(())
}

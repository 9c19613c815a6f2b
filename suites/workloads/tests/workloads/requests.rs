//! A request reaches what a client in the cluster would.

use support::objects::*;

#[rstest]
#[tokio::test]
async fn a_headless_service_translates_no_port(ns: TestNamespace) -> kindtest::Result {
    let web = serve(&ns, "8080", json!({"clusterIP": "None"})).await?;
    web.ready().await?;
    assert!(!answers_inside(&ns, "http://web:80").await?);
    let outcome = web.request(HttpRequest::get("/").port(80)).patience(3 * SECOND).await;
    assert!(outcome.is_err(), "port 80 answered {}", outcome.unwrap().status());
    assert_says(&outcome.unwrap_err(), &["a headless Service translates no port"]);
    assert_eq!(web.request(HttpRequest::get("/").port(8080)).await?.text(), "hi\n");
    Ok(())
}

#[rstest]
#[tokio::test]
async fn a_server_on_its_pods_address_answers(ns: TestNamespace) -> kindtest::Result {
    let web = serve(&ns, "$POD_IP:8080", json!({})).await?;
    assert!(answers_inside(&ns, "http://web").await?);
    assert_eq!(web.get("/").await?.text(), "hi\n");
    assert_eq!(web.get("/absent").await?.status(), 404);
    let error =
        web.request(HttpRequest::get("/").header("Authorization", "a")).patience(SECOND).await.unwrap_err();
    assert_says(&error, &["only at its own address"]);
    Ok(())
}
